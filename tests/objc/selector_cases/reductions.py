"""Reductions, scans and sorting."""

from itertools import product

import numpy as np
from oracle import normal

from selector_cases.table import INF, NAN, case, f32, i32

FLOATS = f32([[[1, NAN, 3, 3], [NAN, NAN, NAN, NAN], [0, -2, -2, 0.5]]] * 2) * f32([[[1]], [[-2]]])
BYTES = np.int8([[[100, 100, -7, 0], [3, -1, 5, 5], [-9, 2, 1, 1]], [[0] * 4, [1] * 4, [-3] * 4]])

REDUCTIONS = {
    "Sum": np.sum,
    "Product": np.prod,
    "Maximum": lambda x, **how: np.max(np.where(np.isnan(x), -INF, x), **how),
    "Minimum": lambda x, **how: np.min(np.where(np.isnan(x), INF, x), **how),
    "MaximumPropagateNaN": np.max,
    "MinimumPropagateNaN": np.min,
    "And": np.all,
    "Or": np.any,
}
LARGEST = float(np.finfo(np.float32).max)
SCANS = {
    "Sum": (np.add, 0, 0),
    "Product": (np.multiply, 1, 1),
    "Minimum": (np.fmin, LARGEST, 127),
    "Maximum": (np.fmax, -LARGEST, -128),
}
"""With the empty folds of Float32 and of Int8."""


def scan(x, fold, empty, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)
    parts = (x[i + exclusive :] if reverse else x[: i + 1 - exclusive] for i in range(len(x)))
    return np.stack([fold.reduce(part, 0, x.dtype, initial=empty) for part in parts], axis)


def order(x, axis, descending):
    """NaN is the largest, and ties stay in order both ways."""
    keys = np.where(np.isnan(x), 1e9, x)
    return i32(np.argsort(-np.float64(keys) if descending else keys, axis, stable=True))


def cases(rng):
    for name, fold in REDUCTIONS.items():

        def reduced(x, axis, fold=fold):
            return fold(x, axis=axis, keepdims=True).astype(x.dtype)

        yield case(f"reduction{name}WithTensor:axis:", FLOATS, -1, gives=reduced(FLOATS, -1))
        start = f"reduction{name}WithTensor:axes:"
        yield case(start, BYTES, [2, 0, 2], gives=reduced(BYTES, (0, 2)))
        yield case(start, FLOATS, [1, -2], gives=reduced(FLOATS, 1), needs_rank=True)
        yield case(start, BYTES, None, gives=reduced(BYTES, None))
        yield case(start, FLOATS, [], gives=FLOATS)
    for name in "And", "Or":
        x = BYTES > 0
        gives = REDUCTIONS[name](x, 1, keepdims=True)
        yield case(f"reduction{name}WithTensor:axis:", x, 1, gives=gives)
    for name, first in {"Maximum": [2, -1, 3, 0, -1, 1], "Minimum": [0, -1, 1, 2, -1, 3]}.items():
        selector = f"reductionArg{name}WithTensor:axis:"
        yield case(selector, FLOATS, -1, gives=i32(first).reshape(2, 3, 1))
        pick = np.argmax if name == "Maximum" else np.argmin
        yield case(selector, BYTES, 1, gives=i32(pick(BYTES, 1, keepdims=True)))

    x, mean, whole = normal(rng, 2, 3, 4), normal(rng, 1, 3, 1), i32([[-7, 2], [7, 2]])
    how = {"axis": (0, 2), "keepdims": True}
    yield case("meanOfTensor:axes:", x, [0, -1, 0], gives=x.mean(**how))
    yield case("meanOfTensor:axes:", x, [], gives=x)
    yield case("meanOfTensor:axes:", whole, [1], gives=i32([[-2], [4]]))
    yield case("varianceOfTensor:axes:", x, [0, -1], gives=x.var(**how))
    yield case("varianceOfTensor:axes:", np.uint8([0, 0, 0, 24]), [0], gives=np.uint8([108]))
    yield case("varianceOfTensor:axes:", np.complex64([1, 1j]), [0], gives=np.complex64([0.5]))
    spread = np.mean((x - mean) ** 2, **how)
    yield case("varianceOfTensor:meanTensor:axes:", x, mean, [0, 2], gives=spread)

    for name, (fold, of_floats, of_bytes) in SCANS.items():
        start = f"cumulative{name}WithTensor:axis[Tensor]:"
        yield case(start, BYTES, 1, gives=scan(BYTES, fold, of_bytes, 1, False, False))
        for x, empty, flags in (FLOATS, of_floats, (True, False)), (BYTES, of_bytes, (False, True)):
            gives = scan(x, fold, empty, -1, *flags)
            yield case(f"{start}exclusive:reverse:", x, -1, *flags, gives=gives)
    backwards = "cumulativeSumWithTensor:axis:exclusive:reverse:"
    yield case(backwards, i32([1, 2, 3]), 0, True, True, gives=i32([5, 3, 0]))

    for (x, axis), descending in product([(FLOATS, -1), (BYTES, 1)], [False, True]):
        positions, flags = order(x, axis, descending), "descending:" * descending
        values, arguments = np.take_along_axis(x, positions, axis), [x, axis] + [True] * descending
        yield case(f"sortWithTensor:axis[Tensor]:{flags}", *arguments, gives=values)
        yield case(f"argSortWithTensor:axis[Tensor]:{flags}", *arguments, gives=positions)
    yield case("argSortWithTensor:axis:descending:", f32([2, 1]), 0, False, gives=i32([1, 0]))

    for name, axis in ("top", None), ("top", 1), ("bottom", -2):
        along = -1 if axis is None else axis
        positions = order(FLOATS, along, name == "top").take([0, 1], along)
        g, spread = normal(rng, *positions.shape), np.zeros_like(FLOATS)
        np.put_along_axis(spread, positions, g, along)
        rest, numbers = (
            ("k[Tensor]:", [2]) if axis is None else ("axis[Tensor]:k[Tensor]:", [axis, 2])
        )
        best = [np.take_along_axis(FLOATS, positions, along), positions]
        yield case(f"{name}KWithSourceTensor:{rest}", FLOATS, *numbers, gives=best)
        yield case(f"{name}KWithGradientTensor:source:{rest}", g, FLOATS, *numbers, gives=spread)
