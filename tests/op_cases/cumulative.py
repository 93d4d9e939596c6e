import itertools

import torch

import stitchwork as sw
from op_cases.table import N, between, case, integers, normal

FAMILY = {
    sw.cumulative_sum: (torch.cumsum, 0, normal(N, 3, 37)),
    sw.cumulative_prod: (torch.cumprod, 1, between(0.9, 1.1, N, 3, 37)),
    sw.cumulative_max: (lambda *a: torch.cummax(*a).values, -torch.inf, normal(N, 3, 37)),
    sw.cumulative_min: (lambda *a: torch.cummin(*a).values, torch.inf, normal(N, 3, 37)),
}


def scanned(fold, start, x, axis, exclusive, reverse):
    y = fold(x.flip(axis) if reverse else x, axis)
    if exclusive:
        y = torch.cat([torch.full_like(y.narrow(axis, 0, 1), start), y], axis)
        y = y.narrow(axis, 0, x.shape[axis])
    return y.flip(axis) if reverse else y


for op, (fold, start, x) in FAMILY.items():
    for exclusive, reverse in itertools.product([False, True], repeat=2):
        options = {
            "axis": 0 if exclusive == reverse else -1,
            "exclusive": exclusive,
            "reverse": reverse,
        }
        case(
            f"{op.__name__}{' exclusive' * exclusive}{' reverse' * reverse}",
            lambda x, op=op, o=options: op(x, **o),
            lambda x, f=fold, s=start, o=options: scanned(f, s, x, **o),
            x,
            order=2,
            large=263,
        )

case(
    "cumulative_prod with zeros",
    lambda x: sw.cumulative_prod(x, axis=1),
    lambda x: torch.stack([x[:, : k + 1].prod(1) for k in range(7)], 1),
    integers(-1, 3, N, 7, dtype=None),
)
case(
    "cumulative_sum of integers, with the initial one",
    lambda x: sw.cumulative_sum(x, axis=1, include_initial=True),
    lambda x: torch.nn.functional.pad(x.cumsum(1), (1, 0)),
    integers(-128, 128, N, 301, dtype="int8"),
)
