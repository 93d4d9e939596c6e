import torch

import stitchwork as sw
from op_cases.table import N, between, case, integers, normal


def read(x, indices, axis):
    """Along an axis, with 0 out of range."""
    is_valid = (indices >= 0) & (indices < x.shape[axis])
    return torch.where(is_valid, torch.take_along_dim(x, indices * is_valid, axis), 0)


def read_tuples(x, indices):
    """`x[b, *indices[b, q]]`."""
    is_valid = ((indices >= 0) & (indices < torch.tensor(x.shape[1:3]))).all(-1, keepdim=True)
    i, j = (indices * is_valid).unbind(-1)
    return x[torch.arange(len(x))[:, None], i, j] * is_valid


case(
    "gather",
    lambda x, i: sw.gather(x, i, axis=1),
    lambda x, i: read(x, i.reshape(1, -1, 1), 1).reshape(3, len(i), 5, 37),
    normal(3, 11, 37),
    integers(-2, 13, N, 5),
    order=2,
    large=1901,
)
case(
    "gather with a batch axis",
    lambda x, i: sw.gather(x, i, axis=2, batch_dims=1),
    lambda x, i: read(x, i[:, None], 2),
    normal(N, 3, 11),
    integers(-2, 13, N, 7, dtype="int64"),
)
case(
    "gather_along_axis",
    lambda x, i: sw.gather_along_axis(x, i, axis=1),
    lambda x, i: read(x, i, 1),
    normal(N, 11, 5),
    integers(-2, 13, N, 17, 5),
)
case(
    "gather_nd",
    lambda x, i: sw.gather_nd(x, i, batch_dims=1),
    read_tuples,
    normal(N, 4, 5, 3),
    integers(-1, 6, N, 19, 2),
)
case("take", sw.take, torch.take, normal(5, 7), integers(-35, 35, N, 3))
case(
    "take_along_axis",
    sw.take_along_axis,
    lambda x, i: x.gather(1, i % 11),
    normal(N, 11),
    integers(-11, 11, N, 17),
)

STARTS = {"mul": 1, "div": 1, "min": torch.finfo().max, "max": torch.finfo().min}


def combined(x, indices, updates, mode):
    """Along axis 0, one slice of the updates after the other."""
    operation = {"min": torch.fmin, "max": torch.fmax, "set": lambda old, new: new}.get(mode)
    rows = torch.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
    for index, update in zip(indices, updates, strict=True):
        x = torch.where(rows == index, (operation or getattr(torch, mode))(x, update), x)
    return x


def both_forms(x, indices, updates, mode, keeps_start=False):
    start = torch.full_like(x, STARTS.get(mode, 0))
    is_touched = combined(torch.zeros_like(x), indices, torch.ones_like(updates), "set") > 0
    from_shape = torch.where(is_touched | keeps_start, combined(start, indices, updates, mode), 0)
    return combined(x, indices, updates, mode), from_shape


def by_tuples(x, indices, updates, mode):
    i, j = indices.unbind(-1)
    flat = torch.where((i >= 0) & (j >= 0) & (j < 5), i * 5 + j, -1)
    ys = both_forms(x.flatten(1, 2).movedim(1, 0), flat.T[..., None], updates.movedim(1, 0), mode)
    return [y.movedim(0, 1).reshape(x.shape) for y in ys]


# An op's first case is run most, so it is a plain one.
case(
    "scatter",
    sw.scatter,
    lambda x, i, u: x.index_add(0, i, u),
    normal(11, 37),
    integers(0, 11, N),
    normal(N, 37),
    order=2,
)
case(
    "scatter_along_axis",
    sw.scatter_along_axis,
    lambda x, i, u: x.scatter_add(1, i, u),
    normal(N, 11),
    integers(0, 11, N, 17),
    normal(N, 17),
)
case(
    "scatter_nd",
    sw.scatter_nd,
    lambda x, i, u: x.index_put(i.unbind(1), u, accumulate=True),
    normal(5, 5, 3),
    integers(0, 5, N, 2),
    normal(N, 3),
)

for mode in (member.name.lower() for member in sw.ScatterMode):
    case(
        f"scatter {mode}",
        lambda x, i, u, m=mode: [sw.scatter(y, i, u, axis=1, mode=m) for y in (x, (3, 41, 37))],
        lambda x, i, u, m=mode: [
            y.movedim(0, 1) for y in both_forms(x.movedim(1, 0), i, u.movedim(1, 0), m)
        ],
        between(0.5, 2, 3, 41, 37),
        integers(-2, 43, N),
        between(0.5, 2, 3, N, 37),
        large=43,
    )

# The three ops share their modes, so the other two try those that start from different values.
for mode in ("div", "set"):
    case(
        f"scatter_along_axis {mode}",
        lambda x, i, u, m=mode: [
            sw.scatter_along_axis(y, i, u, axis=0, mode=m) for y in (x, (41, 5))
        ],
        lambda x, i, u, m=mode: both_forms(x, i, u, m, keeps_start=True),
        normal(41, 5),
        integers(-2, 43, N, 5),
        between(0.5, 2, N, 5),
        order=0,
    )
for mode in ("max", "sub"):
    case(
        f"scatter_nd {mode}",
        lambda x, i, u, m=mode: [
            sw.scatter_nd(y, i, u, batch_dims=1, mode=m) for y in (x, (2, 4, 5, 3))
        ],
        lambda x, i, u, m=mode: by_tuples(x, i, u, m),
        normal(2, 4, 5, 3),
        integers(-1, 6, 2, N, 2),
        normal(2, N, 3),
        order=0,
    )

case(
    "scatter_along_axis mul with zeros",
    lambda x, i, u: sw.scatter_along_axis(x, i, u, axis=0, mode="mul"),
    lambda x, i, u: combined(x, i, u, "mul"),
    normal(7, 9),
    integers(-1, 7, 19, 9),
    integers(-1, 3, 19, 9, dtype=None),
    order=2,
)
case(
    "scatter_add",
    lambda x, i, u: sw.scatter_add(x, i, u),
    lambda x, i, u: x.scatter_add(0, i, u),
    normal(11, 3),
    integers(0, 11, N, 3),
    normal(N, 3),
    large=40001,
)
