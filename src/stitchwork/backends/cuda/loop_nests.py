"""Kernels that do the work of a call, for the sizes at which its library declines."""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.compiler.backend import Call, Substitute, claimed_result
from stitchwork.loops.buffers import Buffer, View
from stitchwork.loops.indexing import Index, axes_among, counters, ravel
from stitchwork.loops.kernel import Kernel
from stitchwork.loops.scalars import TRUE, Scalar, load
from stitchwork.loops.transforms import unflatten, unroll


@dataclass
class _Stored:
    view: View

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.view.shape, self.view.buffer.dtype

    def __call__(self, index: Index, where: Scalar = TRUE) -> Scalar:
        return load(self.view.buffer, self.view.locate(index), where)


def epilogue_alone(call: Call, unfused: Buffer) -> Kernel:
    """The call's epilogue, on the op's result in `unfused`."""
    point = call.epilogue.axes[0] if call.epilogue.axes else 0
    result = claimed_result(call.result.dtype)
    return unflatten(call.epilogue.substitute({result: load(unfused, point)}))


def whole_call(call: Call) -> Kernel:
    """The op's own loop nest, with the epilogue."""
    assert isinstance(call.op, Substitute)
    op, shape = call.op.primitive, call.result.extents
    outer = counters("i", shape)
    inner = counters("k", op.inner_shape(*(x.shape for x in call.operands)) or (), is_inner=True)
    element = op.lower(outer + inner, *map(_Stored, call.operands))
    epilogue = call.epilogue.substitute(dict.fromkeys(call.epilogue.axes, ravel(outer, shape)))
    stores = epilogue.substitute({claimed_result(call.result.dtype): element}).stores
    kernel = Kernel(axes_among(outer), axes_among(inner), stores)
    return kernel if kernel.inner else unroll(kernel)
