import torch

import stitchwork as sw
from op_cases.table import N, case, integers, normal


def in_torch(x, axis, descending):
    return torch.sort(x, dim=axis, descending=descending, stable=True)


for axis, descending in [(0, False), (-1, True), (1, False)]:
    label = f"axis {axis}{' descending' * descending}"
    case(
        f"sort {label}",
        lambda x, a=axis, d=descending: sw.sort(x, axis=a, descending=d),
        lambda x, a=axis, d=descending: in_torch(x, a, d).values,
        normal(N, 5, 37),
        order=2,
        large=1031,
    )
    case(
        f"argsort {label}",
        lambda x, a=axis, d=descending: sw.argsort(x, axis=a, descending=d),
        lambda x, a=axis, d=descending: in_torch(x, a, d).indices,
        integers(-9, 9, N, 5, 37, dtype=None),
        large=1031,
    )

for op, descending in [(sw.top_k, True), (sw.bottom_k, False)]:
    for axis, k in [(-1, 7), (1, 5)]:
        case(
            f"{op.__name__} {k} along {axis}",
            lambda x, op=op, a=axis, k=k: op(x, k, axis=a),
            lambda x, a=axis, k=k, d=descending: [y.narrow(a, 0, k) for y in in_torch(x, a, d)],
            normal(N, 5, 301),
        )
