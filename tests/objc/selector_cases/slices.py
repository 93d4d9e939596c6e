"""Slices, with their gradients and updates."""

import numpy as np
from oracle import normal

from selector_cases.table import case

MASKS = "startMask:endMask:squeezeMask:"
STRIDED = [
    # Starts, ends, strides, the masks if any, and the same in NumPy.
    ([1, -4, 5], [99, -1, 0], [1, 2, -2], [], np.s_[1:, -4:-1:2, 5:0:-2]),
    ([2, 1, 2], [0, 1, 1], [1, -1, -1], [0b101, 0b011, 0], np.s_[:, 1::-1, :1:-1]),
    ([-1, 1, 2], [0, 4, 0], [1, 1, -1], [0b100, 0, 0b101], np.s_[-1, 1:4, 2]),
    ([3, 0, 0], [1, 5, 6], [1, 1, 1], [], np.s_[3:1]),
]
SIZED = [
    ([1, -2, 0], [2, 2, -1], 0, np.s_[1:3, -2:, :]),
    ([-1, -4, 3], [1, 2, 1], 0b101, np.s_[-1, 1:3, 3]),
]


def cases(rng):
    x = normal(rng, 4, 5, 6)

    def written(into, key):
        update, result = normal(rng, *x[key].shape), into.copy()
        result[key] = update
        return update, result

    def slice_and_gradient(rest, numbers, key):
        yield case(f"sliceTensor:{rest}", x, *numbers, gives=x[key])
        g, spread = written(np.zeros_like(x), key)
        selector = f"sliceGradientTensor:fwdInShapeTensor:{rest}"
        yield case(selector, g, list(x.shape), *numbers, gives=spread)

    for *bounds, masks, key in STRIDED:
        numbers, rest = [*bounds, *masks], MASKS * bool(masks)
        yield from slice_and_gradient(f"starts:ends:strides:{rest}", numbers, key)
        if masks:
            yield from slice_and_gradient(
                f"startTensor:endTensor:strideTensor:{MASKS}", numbers, key
            )
        update, updated = written(x, key)
        selector = (
            f"sliceUpdateDataTensor:updateTensor:starts[Tensor]:ends[Tensor]:strides[Tensor]:{rest}"
        )
        yield case(selector, x, update, *numbers, gives=updated)
    for *numbers, key in SIZED:
        yield from slice_and_gradient("startTensor:sizeTensor:squeezeMask:", numbers, key)

    for numbers, key in [
        ((1, 2, 2), np.s_[:, 2:4]),
        ((-1, -2, 2), np.s_[..., 4:]),
        ((0, -3, 1), np.s_[1:2]),
        ((0, 4, 0), np.s_[4:]),
    ]:
        yield case("sliceTensor:dimension:start:length:", x, *numbers, gives=x[key])
