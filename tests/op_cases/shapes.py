import itertools

import numpy as np
import torch

import stitchwork as sw
from op_cases.table import N, case, given, integers, normal

X = normal(N, 5, 7)

case(
    "reshape and other views",
    lambda x: (
        sw.reshape(x, (None, 7, -1)),
        sw.permute_dims(x, (2, 0, 1)),
        sw.matrix_transpose(x),
        sw.moveaxis(x, 0, -1),
        sw.squeeze(sw.expand_dims(x, (0, 2)), 2),
        sw.broadcast_to(x, (2, *(sw.shape(x)[k] for k in range(3)))),
        sw.flip(x, axis=(0, 2)),
        x[::-1, 1, None, 2::3],
    ),
    lambda x: (
        x.reshape(len(x), 7, 5),
        x.permute(2, 0, 1),
        x.mT,
        x.movedim(0, -1),
        x[None],
        x.expand(2, -1, -1, -1),
        x.flip(0, 2),
        x.flip(0)[:, 1, None, 2::3],
    ),
    X,
)
case(
    "flatten2d",
    lambda x: [sw.flatten2d(x, axis) for axis in (0, 1, -1, 3)],
    lambda x: [x.reshape(1, -1), x.flatten(1), x.flatten(0, 1), x.reshape(-1, 1)],
    X,
)
case(
    "tile",
    lambda x: [sw.tile(x, counts) for counts in ((2, 1, 3), 2, (2, 3, 1, 1), (0, 2))],
    lambda x: [x.tile(counts) for counts in ((2, 1, 3), (2,), (2, 3, 1, 1), (0, 2))],
    X,
)
case(
    "stack",
    lambda x, y: (sw.stack([x, -x, x * x], axis=-2), sw.stack([x, y], axis=1, broadcast=True)),
    lambda x, y: (torch.stack([x, -x, x * x], -2), torch.stack([x, y.expand_as(x)], 1)),
    X,
    normal(7),
)
case(
    "split",
    lambda x: (*sw.split(x, (2, 0, 3), axis=1), *sw.split(x, 3, axis=-1)),
    lambda x: (*x.split((2, 0, 3), 1), *x.split(3, -1)),
    X,
)


def interleaved(xs, axis):
    joined = torch.cat(xs, axis).movedim(axis, 0).clone()
    for number, x in enumerate(xs):
        joined[number :: len(xs)] = x.movedim(axis, 0)
    return joined.movedim(0, axis)


case(
    "concat",
    lambda x, y: [sw.concat([x, y, x], axis=k, interleave=k != 1) for k in range(3)],
    lambda x, y: [interleaved([x, y, x], 0), torch.cat([x, y, x], 1), interleaved([x, y, x], 2)],
    X,
    X,
)
case(
    "concat interleaved with broadcasting",
    lambda x, y: sw.concat([x, y], axis=1, interleave=True, broadcast=True),
    lambda x, y: interleaved([x, y.expand_as(x)], 1),
    X,
    normal(1, 1, 7),
)


def assigned(x, key, update):
    x = x.clone()
    x[key] = update
    return x


case(
    "slice_update",
    lambda x, u, i: (
        sw.slice_update(x, np.s_[:, 1:4, ::3], u),
        sw.slice_update(x, np.s_[..., 3:0:-1, ::-3], u),
        sw.slice_update(x, np.s_[:, -1, 2:5], 7),
        sw.slice_update(x, np.s_[:, i, 1::2], u[:, 0]),
        sw.slice_update(x, np.s_[:, i, i], u[:, 0, 0]),
    ),
    lambda x, u, i: (
        assigned(x, np.s_[:, 1:4, ::3], u),
        assigned(x, np.s_[:, 1:4, ::3], u.flip(1, 2)),
        assigned(x, np.s_[:, -1, 2:5], 7),
        assigned(x, np.s_[:, i, 1::2], u[:, 0]),
        assigned(x, np.s_[:, i, i], u[:, 0, 0]),
    ),
    X,
    normal(N, 3, 3),
    given(-2, "int32"),
    order=2,
)


def in_blocks(x, sizes, axes, receiver, pixel_shuffle):
    """By the definition: each place within a block is a strided slice."""
    pieces = []
    for place in itertools.product(*map(range, sizes)):
        key = [slice(None)] * x.ndim
        for axis, start, size in zip(axes, place, sizes, strict=True):
            key[axis] = slice(start, None, size)
        pieces.append(x[tuple(key)])
    return interleaved(pieces, receiver) if pixel_shuffle else torch.cat(pieces, receiver)


def out_of_blocks(y, sizes, axes, receiver, pixel_shuffle):
    shape = list(y.shape)
    shape[receiver] //= np.prod(sizes)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] *= size
    places = torch.arange(y.numel()).reshape(shape)
    order = in_blocks(places, sizes, axes, receiver, pixel_shuffle).flatten().argsort()
    return y.flatten()[order].reshape(shape)


for shuffles in (False, True):
    label = " in pixel-shuffle order" * shuffles
    for op, oracle, x in [
        (sw.space_to_batch, in_blocks, normal(3, 9, N, 10, 4)),
        (sw.batch_to_space, out_of_blocks, normal(24, 3, N, 5, 2)),
    ]:
        case(
            op.__name__ + label,
            lambda x, op=op, s=shuffles: op(x, (2, 3, 2), axes=(3, 1, -1), pixel_shuffle=s),
            lambda x, f=oracle, s=shuffles: f(x, (2, 3, 2), (3, 1, 4), 0, s),
            x,
        )
    for op, oracle, x in [
        (sw.space_to_depth, in_blocks, normal(N, 9, 15, 5)),
        (sw.depth_to_space, out_of_blocks, normal(N, 3, 5, 45)),
    ]:
        case(
            op.__name__ + label,
            lambda x, op=op, s=shuffles: op(x, 3, axes=(1, 2), depth_axis=3, pixel_shuffle=s),
            lambda x, f=oracle, s=shuffles: f(x, (3, 3), (1, 2), 3, s),
            x,
        )
case(
    "depth_to_space as in PyTorch",
    lambda x: [op(x, 2, pixel_shuffle=True) for op in (sw.depth_to_space, sw.space_to_depth)],
    lambda x: [torch.pixel_shuffle(x, 2), torch.pixel_unshuffle(x, 2)],
    normal(N, 12, 6, 10),
)

NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "clamp_to_edge": "edge",
    "periodic": "wrap",
    "anti_periodic": "wrap",
}


def padded(x, widths, mode, value=0):
    if mode not in NUMPY_MODES:
        amounts = [amount for pair in reversed(widths) for amount in pair]
        return torch.nn.functional.pad(x, amounts, value=value * (mode == "constant"))
    for axis, (before, after) in enumerate(widths):
        if before or after:
            length = x.shape[axis]
            x = x.index_select(
                axis, torch.tensor(np.pad(range(length), (before, after), NUMPY_MODES[mode]))
            )
            if mode == "anti_periodic":
                signs = (-1.0) ** (torch.arange(-before, length + after) // length)
                x = (x.movedim(axis, -1) * signs).movedim(-1, axis)
    return x


WIDTHS = [(0, 0), (2, 3), (1, 0), (11, 16)]
for mode in (
    "reflect",
    "anti_periodic",
    "symmetric",
    "clamp_to_edge",
    "periodic",
    "constant",
    "zero",
):
    case(
        f"pad {mode}",
        lambda x, mode=mode: sw.pad(x, WIDTHS, mode=mode, value=1.5),
        lambda x, mode=mode: padded(x, WIDTHS, mode, 1.5),
        normal(N, 7, 1, 5),
        order=2,
    )

case(
    "one_hot",
    lambda i: (sw.one_hot(i, 5), sw.one_hot(i, 3, axis=1, dtype=sw.int8, on_value=4, off_value=-2)),
    lambda i: (
        1.0 * (i[..., None] == torch.arange(5)),
        torch.where(i[:, None] == torch.arange(3)[:, None], 4, -2),
    ),
    integers(-2, 7, N, 37),
    order=0,
)
case(
    "coordinates_like",
    lambda x: [sw.coordinates_like(x, axis) for axis in (0, -1)],
    lambda x: list(np.indices(x.shape)[::2]),
    X,
)
case(
    "reinterpret",
    lambda x: [sw.reinterpret(x, dtype) for dtype in (sw.uint8, sw.int64, sw.float32, sw.int16)],
    lambda x: [x.numpy().astype("i4").view(dtype) for dtype in ("u1", "i8", "f4", "i2")],
    integers(2**28, 2**30, N, 3, 14),
    order=0,
)
case(
    "nonzero",
    lambda x: (sw.argwhere(x), x[x > 0]),
    lambda x: (x.nonzero(), x[x > 0]),
    integers(-1, 2, N, 5, 37),
)
case(
    "full_like and astype",
    lambda x: (sw.full_like(x, 3) * x, sw.astype(x * 64, sw.int16)),
    lambda x: (3 * x, (x * 64).short()),
    X,
)
