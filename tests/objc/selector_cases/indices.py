"""Gathers, scatters and other ops on indices."""

import operator

import numpy as np
from oracle import normal

from selector_cases.table import NAN, case, code, enum, f32, i32

LARGEST = np.finfo(np.float32).max
FOLDS = {
    "Add": (operator.add, 0),
    "Sub": (operator.sub, 0),
    "Mul": (operator.mul, 1),
    "Div": (operator.truediv, 1),
    "Min": (min, LARGEST),
    "Max": (max, -LARGEST),
    "Set": (lambda old, new: new, 0),
}


def is_inside(place, x):
    return all(0 <= i < n for i, n in zip(place, x.shape, strict=True))


def gathered(x, shape, source):
    places = (source(*at) for at in np.ndindex(shape))
    return f32([x[place] if is_inside(place, x) else 0 for place in places]).reshape(shape)


def scattered(data, updates, target, fold, untouched=None):
    y, touched = data.copy(), np.zeros(data.shape, bool)
    for at in np.ndindex(updates.shape):
        if is_inside(place := target(*at), y):
            y[place], touched[place] = fold(y[place], updates[at]), True
    return y if untouched is None else np.where(touched, y, untouched)


def cases(rng):
    x = normal(rng, 2, 4, 3)
    picks, pairs = i32([[3, -1, 0], [4, 1, 1]]), np.int64([[[1, 2], [-1, 0]], [[3, 0], [1, 3]]])
    along = rng.integers(-1, 5, (2, 5, 3))
    gather = "gatherWithUpdatesTensor:indicesTensor:axis:batchDimensions:"
    gives = gathered(x, (2, 2, 3, 3), lambda n, a, b, c: (n, picks[a, b], c))
    yield case(gather, x, picks, 1, 0, gives=gives)
    gives = gathered(x, (2, 4, 3), lambda n, row, q: (n, row, picks[n, q]))
    yield case(gather, x, picks, -1, 1, gives=gives)
    gather = "gatherNDWithUpdatesTensor:indicesTensor:batchDimensions:"
    yield case(gather, x, pairs, 0, gives=gathered(x, (2, 2, 3), lambda a, b, c: (*pairs[a, b], c)))
    yield case(gather, x, pairs, 1, gives=gathered(x, (2, 2), lambda n, q: (n, *pairs[n, q])))
    gives = gathered(x, along.shape, lambda n, j, c: (n, along[n, j, c], c))
    yield case(
        "gatherAlongAxis[Tensor]:withUpdatesTensor:indicesTensor:", -2, x, along, gives=gives
    )

    u, rows, shape = normal(rng, 2, 5, 3), i32([3, 0, 3, -1, 4]), list(x.shape)
    tuples = along[..., :1]
    for name, mode in enum("ScatterMode").items():
        fold, first = FOLDS[name]

        def results(target, untouched=0, fold=fold, first=first):
            return scattered(x, u, target, fold), scattered(
                x * 0 + first, u, target, fold, untouched
            )

        on_data, on_shape = results(lambda n, j, c: (n, rows[j], c))
        start = "UpdatesTensor:indicesTensor:shape:"
        selector = "scatterWithDataTensor:updatesTensor:indicesTensor:axis:mode:"
        yield case(selector, x, u, rows, -2, mode, gives=on_data)
        yield case(f"scatterWith{start}axis:mode:", u, rows, shape, 1, mode, gives=on_shape)

        on_data, on_shape = results(lambda n, j, c: (n, *tuples[n, j], c))
        selector = "scatterNDWithDataTensor:updatesTensor:indicesTensor:batchDimensions:mode:"
        yield case(selector, x, u, tuples, 1, mode, gives=on_data)
        selector = f"scatterNDWith{start}batchDimensions:"
        yield case(f"{selector}mode:", u, tuples, shape, 1, mode, gives=on_shape)
        if name == "Add":
            yield case(selector, u, tuples, shape, 1, gives=on_shape)

        on_data, on_shape = results(lambda n, j, c: (n, along[n, j, c], c), untouched=None)
        selector = "scatterAlongAxis[Tensor]:withDataTensor:updatesTensor:indicesTensor:mode:"
        yield case(selector, 1, x, u, along, mode, gives=on_data)
        selector = f"scatterAlongAxis[Tensor]:with{start}mode:"
        yield case(selector, -2, u, along, shape, mode, gives=on_shape)

    hot, start = picks[..., None] == np.arange(4), "oneHotWithIndicesTensor:depth:"
    for rest, axis, is_on in ("", [], hot), ("axis:", [-2], hot.swapaxes(1, 2)):
        yield case(f"{start}{rest}", picks, 4, *axis, gives=f32(is_on))
        for dtype in "int32", "bool":
            gives = is_on.astype(dtype)
            yield case(f"{start}{rest}dataType:", picks, 4, *axis, code(dtype), gives=gives)
        selector, gives = (
            f"{start}{rest}dataType:onValue:offValue:",
            np.int8(np.where(is_on, 127, -1)),
        )
        yield case(selector, picks, 4, *axis, code("int8"), 1e3, -1.5, gives=gives)

    for x in f32([[0, NAN, 2], [-0.0, 0, -1]]), np.zeros(3, bool):
        yield case("nonZeroIndicesOfTensor:", x, gives=i32(np.argwhere(x)), static=False)
