"""Reshaping, joining, padding and casts."""

import math

import numpy as np
from oracle import normal

from selector_cases.table import INF, NAN, case, code, enum, f32, i32, pulled_back


def padded(x, mode, left, right, value):
    """Of an array or of a PyTorch tensor, as a product with a matrix on each axis."""
    inside = x * 0 + 1
    for axis, length in enumerate(x.shape):
        matrix = np.zeros((left[axis] + length + right[axis], length))
        for row, i in enumerate(range(-left[axis], length + right[axis])):
            source, sign = tap(mode, i, length)
            matrix[row, source] = sign
        matrix = x.new_tensor(matrix) if hasattr(x, "new_tensor") else matrix
        x, inside = ((y.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1) for y in (x, inside))
    return x + (1 - inside) * value if mode == "Constant" else x


def tap(mode, i, length):
    """The element that stands at index `i`, and its factor."""
    if mode in ("Reflect", "Symmetric"):
        period = 2 * length - 2 if mode == "Reflect" else 2 * length
        return min(i % period, period - (mode == "Symmetric") - i % period), 1
    if mode in ("Periodic", "AntiPeriodic"):
        return i % length, (-1) ** (i // length) if mode == "AntiPeriodic" else 1
    return min(max(i, 0), length - 1), mode == "ClampToEdge" or 0 <= i < length


def gathered_blocks(x, axes, receiver, blocks, shuffles):
    shape, count = list(x.shape), math.prod(blocks)
    for axis, block in zip(axes, blocks, strict=True):
        shape[axis] //= block
    shape[receiver] *= count
    y = np.zeros(shape, x.dtype)
    for source in np.ndindex(x.shape):
        target, t, c = list(source), 0, source[receiver]
        for axis, block in zip(axes, blocks, strict=True):
            target[axis], t = source[axis] // block, t * block + source[axis] % block
        target[receiver] = c * count + t if shuffles else t * x.shape[receiver] + c
        y[tuple(target)] = x[source]
    return y


def cases(rng):
    x, thin = normal(rng, 2, 3, 4), normal(rng, 1, 3, 1)
    yield case("reshapeTensor:withShape[Tensor]:", x, [4, -1], gives=x.reshape(4, 6))
    yield case("reshapeTensor:withShape[Tensor]:", f32([5]), [], gives=f32(5))
    yield case(
        "reshapeTensor:withShapeTensor:", x.ravel(), lambda p, x=x: p("shapeOfTensor:", x), gives=x
    )
    yield case("shapeOfTensor:", x, gives=i32([2, 3, 4]))
    yield case("shapeOfTensor:", f32(1), gives=i32([]))
    yield case(
        "broadcastTensor:toShape[Tensor]:", thin, [2, 2, 3, 4], gives=thin + np.zeros((2, 2, 3, 4))
    )
    for a, b in (0, 2), (-1, 1), (1, 1):
        yield case("transposeTensor:dimension:withDimension:", x, a, b, gives=x.swapaxes(a, b))
    yield case("transposeTensor:dimension:withDimension:", x, 0, -3, gives=x, needs_rank=True)
    yield case("transposeTensor:permutation:", x, [1, -1, 0], gives=x.transpose(1, 2, 0))
    for axis, rows in {0: 1, 2: 6, -2: 2}.items():
        yield case("flatten2DTensor:axis[Tensor]:", x, axis, gives=x.reshape(rows, -1))

    yield case("reverseTensor:", x, gives=np.flip(x))
    yield case("reverseTensor:axes[Tensor]:", x, [0, -1], gives=x[::-1, :, ::-1])
    yield case("reverseTensor:axes[Tensor]:", x, [], gives=np.flip(x))
    yield case("reverseTensor:axes:", x, None, gives=np.flip(x))
    yield case("squeezeTensor:", thin, gives=thin.ravel())
    yield case("squeezeTensor:axis:", thin, -1, gives=thin[..., 0])
    yield case("squeezeTensor:axes[Tensor]:", thin, [-1, 0], gives=thin.ravel())
    yield case("squeezeTensor:axes[Tensor]:", thin, [], gives=thin)
    yield case("squeezeTensor:axes:", thin, None, gives=thin)
    yield case("expandDimsOfTensor:axis:", x, -1, gives=x[..., None])
    yield case("expandDimsOfTensor:axes[Tensor]:", x, [3, 0], gives=x[None, :, :, None])
    for selector in "withShape:", "withShapeTensor:":
        rows = i32([[0] * 3, [1] * 3])
        yield case(f"coordinateAlongAxis[Tensor]:{selector}", -2, [2, 3], gives=rows)

    wide, y = np.broadcast_to(thin, x.shape), normal(rng, 2, 3, 4)
    yield case(
        "concatTensor:withTensor:dimension:", x, y[:, :1], -2, gives=np.hstack([x, y[:, :1]])
    )
    yield case("concatTensors:dimension:", [x, thin, y], 1, gives=np.hstack([x, wide, y]))
    yield case("concatTensors:dimension:", [x], 0, gives=x)
    woven = np.stack([x, y], 2).reshape(2, 6, 4)
    yield case("concatTensors:dimension:interleave:", [x, y], 1, True, gives=woven)
    yield case("concatTensors:dimension:interleave:", [x, y], 1, False, gives=np.hstack([x, y]))
    yield case("stackTensors:axis:", [x, thin], -1, gives=np.stack([x, wide], -1))
    yield case("splitTensor:splitSizes[Tensor]:axis:", x, [1, 3], -1, gives=np.split(x, [1], -1))
    yield case("splitTensor:numSplits:axis:", x, 2, 1, gives=np.split(x, [2], 1))
    yield case("splitTensor:numSplits:axis:", x, 1, 1, gives=[x])

    g = normal(rng, 4, 3, 12)
    yield case("tileTensor:withMultiplier:", x, [2, 1, 3], gives=np.tile(x, [2, 1, 3]))
    selector = "tileGradientWithIncomingGradientTensor:sourceTensor:withMultiplier:"
    yield case(selector, g, x, [2, 1, 3], gives=pulled_back(lambda t: t.tile(2, 1, 3), g, x)[0])

    widths, g = ([0, 2, 1], [1, 0, 3]), normal(rng, 3, 5, 8)
    pad = "padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:"
    unpad = (
        "padGradientWithIncomingGradientTensor:sourceTensor:paddingMode:leftPadding:rightPadding:"
    )
    for name, mode in enum("PaddingMode").items():
        yield case(pad, x, mode, *widths, 1.5, gives=padded(x, name, *widths, 1.5))
        gives = pulled_back(lambda t, name=name: padded(t, name, *widths, 0), g, x)[0]
        yield case(unpad, g, x, mode, *widths, gives=gives)
    yield case(pad, i32([1]), 0, [1], [0], -2.75, gives=i32([-2, 1]))
    yield case(pad, np.array([False]), 0, [1], [0], 1.0, gives=np.array([True, False]))

    x = normal(rng, 2, 4, 3, 6)
    depth = "widthAxis[Tensor]:heightAxis[Tensor]:depthAxis[Tensor]:blockSize:usePixelShuffleOrder:"
    batch = "spatialAxes[Tensor]:batchAxis[Tensor]:blockDimensions[Tensor]:usePixelShuffleOrder:"
    for shuffles in False, True:
        y = gathered_blocks(x, [1, 3], 2, [2, 2], shuffles)
        yield case(f"spaceToDepth2DTensor:{depth}", x, -1, 1, 2, 2, shuffles, gives=y)
        yield case(f"depthToSpace2DTensor:{depth}", y, -1, 1, 2, 2, shuffles, gives=x)
        y = gathered_blocks(x, [3, 1], 0, [3, 2], shuffles)
        yield case(f"spaceToBatchTensor:{batch}", x, [-1, 1], -4, [3, 2], shuffles, gives=y)
        yield case(f"batchToSpaceTensor:{batch}", y, [-1, 1], -4, [3, 2], shuffles, gives=x)

    x = f32([NAN, -INF, -1.9, 0, 0.5, 300])
    yield case("castTensor:toType:", x, code("int8"), gives=np.int8([0, -128, -1, 0, 0, 127]))
    yield case("castTensor:toType:", x, code(bool), gives=x != 0)
    for dtype in "float32", "float16", "bfloat16", "complex64":
        yield case("castTensor:toType:", x[2:], code(dtype), gives=x[2:].astype(dtype))
    for dtype in "uint8", "int64":
        yield case("reinterpretCastTensor:toType:", x, code(dtype), gives=x.view(dtype))
