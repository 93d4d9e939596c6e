"""The memory traffic and the arithmetic that a step cannot do without."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stitchwork.compiler.backend import Call, Substitute, Work, kernel_of
from stitchwork.graph.op import Primitive
from stitchwork.loops import scalars
from stitchwork.loops.buffers import Buffer
from stitchwork.loops.dtypes import DType
from stitchwork.loops.expr import walk
from stitchwork.loops.integers import Axis, Int, Sizes, evaluate
from stitchwork.loops.kernel import Kernel
from stitchwork.loops.scalars import Apply, Reduce
from stitchwork.ops.convolution import ConvDataGradient
from stitchwork.ops.fourier import Fourier, HermiteanFourier, RealFourier
from stitchwork.ops.linear_algebra import Inverse
from stitchwork.ops.sweeps import Sweep

_FLOPS = dict.fromkeys(
    scalars.ARITHMETIC | scalars.DIVISIONS | scalars.EXTREMES | scalars.TRANSCENDENTALS | {"sqrt"},
    1,
) | {"fma": 2}


class Cost(NamedTuple):
    bytes_moved: int
    """Each element that the step reads or writes counts once, as if caches were endless."""
    flops: int


def cost_of(step: Work, sizes: Sizes) -> Cost:
    kernel = kernel_of(step)
    read, written = Counter[Buffer](), Counter[Buffer]()
    for load in kernel.loads:
        read[load.buffer] += _points(load.axes, sizes)
    for store in kernel.stores:
        written[store.buffer] += _points(_axes_of(store.offset), sizes)
    flops = _kernel_flops(kernel, sizes)
    if isinstance(step, Call):
        for view in step.operands:
            pairs = zip(evaluated(view.shape, sizes), evaluated(view.strides, sizes), strict=True)
            read[view.buffer] += math.prod(extent for extent, stride in pairs if stride)
        written.update({buffer: evaluate(buffer.size, sizes) for buffer in step.others})
        flops += _call_flops(step, sizes)
    bytes_moved = sum(
        min(count, evaluate(buffer.size, sizes)) * buffer.dtype.itemsize
        for buffer, count in (*read.items(), *written.items())
    )
    return Cost(bytes_moved, flops)


def arithmetic_type(step: Work) -> DType:
    """The type in which it does most of its floating-point work."""
    if isinstance(step, Call) and (dtype := step.operands[0].buffer.dtype).is_float:
        return dtype
    is_wide = any(getattr(node, "dtype", None) is DType.float64 for node in kernel_of(step).nodes)
    return DType.float64 if is_wide else DType.float32


def evaluated(extents: Iterable[Int], sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(extent, sizes) for extent in extents)


def sweep_flops(sweep: Sweep, call: Call, sizes: Sizes) -> int:
    """Of its products, beside which the cell's own arithmetic is little."""
    steps, rows, directions, units = evaluated((sweep.steps, *call.result.extents), sizes)
    blocks = sum(len(stage.sent) * len(stage.received) for stage in sweep.cell.stages)
    return 2 * steps * rows * directions * blocks * units**2


def _axes_of(value: Any) -> frozenset[Axis]:
    return frozenset() if isinstance(value, int) else value.axes


def _points(axes: Iterable[Axis], sizes: Sizes) -> int:
    return math.prod(evaluate(axis.extent, sizes) for axis in axes)


def _kernel_flops(kernel: Kernel, sizes: Sizes) -> int:
    """An operation counts once for each point of the axes that it varies along."""
    flops = 0
    for node in kernel.nodes:
        if isinstance(node, Apply) and node.dtype.is_float:
            flops += _FLOPS.get(node.operation, 0) * _points(node.axes, sizes)
        elif isinstance(node, Reduce) and node.operands[0].dtype.is_float:
            state = node.reducer.step(node.identity, node.operands)
            inside = walk(state, set(node.operands).__contains__)
            each = sum(
                _FLOPS.get(x.operation, 0)
                for x in inside
                if isinstance(x, Apply) and x.dtype.is_float and x not in node.operands
            )
            flops += each * _points(node.axes.union(kernel.inner), sizes)
    return flops


def _call_flops(call: Call, sizes: Sizes) -> int:
    if not isinstance(call.op, Substitute):
        return call.op.flops(call, sizes)
    operands = [evaluated(view.shape, sizes) for view in call.operands]
    return _primitive_flops(
        call.op.primitive, operands, evaluated(call.result.extents, sizes), sizes
    )


def _primitive_flops(
    op: Primitive, operands: Sequence[tuple[int, ...]], result: tuple[int, ...], sizes: Sizes
) -> int:
    """Transforms and the inverse are given their customary counts."""
    if isinstance(op, Fourier):
        return round(5 * _butterflies(result[:-1]))
    if isinstance(op, RealFourier | HermiteanFourier):
        return round(2.5 * _butterflies(operands[0] if isinstance(op, RealFourier) else result))
    if isinstance(op, Inverse):
        return 2 * math.prod(result) * result[-1]
    if isinstance(op, ConvDataGradient):  # With a stride, its own loop nest has taps that miss.
        return 2 * math.prod(operands[0]) * math.prod(operands[1][1:])
    depth = op.inner_shape(*operands)
    return 0 if depth is None else 2 * math.prod(result) * math.prod(evaluated(depth, sizes))


def _butterflies(shape: tuple[int, ...]) -> float:
    """`n log n` for each of `[batch, *lengths]`."""
    return math.prod(shape) * math.log2(math.prod(shape[1:]))
