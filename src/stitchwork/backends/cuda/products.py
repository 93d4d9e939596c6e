"""The ops that go to cuBLASLt or to cuDNN."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from stitchwork.backends.cuda.accesses import remainders
from stitchwork.backends.cuda.convolution_shapes import reshaped_for_cudnn
from stitchwork.backends.cuda.epilogue import match_epilogue
from stitchwork.compiler.backend import Call, Substitute
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.buffers import View
from stitchwork.loops.integers import Int, as_extent, never_negative, same
from stitchwork.ops.convolution import Conv, Convolving
from stitchwork.ops.matmul import MatMul


class CublasMatMul(Substitute):
    claimant = "cuBLASLt"

    def reads_in_place(self, number: int, operand: View) -> bool:
        return as_matrices(operand) is not None

    def absorbs(self, call: Call) -> bool:
        return match_epilogue(call) is not None


class CudnnConvolution(Substitute):
    claimant = "cuDNN"

    def reads_in_place(self, number: int, operand: View) -> bool:
        return is_packed(operand)

    def absorbs(self, call: Call) -> bool:
        return isinstance(self.primitive, Conv) and match_epilogue(call) is not None


def is_packed(view: View) -> bool:
    """Whether it is row-major, from an address that is a multiple of 16."""
    tails = remainders(view.offset * view.buffer.dtype.itemsize, 16)
    return view.is_row_major and view.buffer.is_aligned and all(same(tail, 0) for tail in tails)


def claim_product(op: Op, inputs: Sequence[Tensor]) -> Tensor | None:
    if isinstance(op, MatMul) and inputs[0].dtype.is_float:
        return CublasMatMul(op)(*inputs)
    if isinstance(op, Convolving):
        return reshaped_for_cudnn(CudnnConvolution, op, *inputs)
    return None


class Matrices(NamedTuple):
    """A stack of matrices, laid out in a way that BLAS can describe."""

    is_transposed: bool
    """Whether the columns are contiguous, and not the rows."""
    leading_stride: Int
    batch_stride: Int


def as_matrices(view: View) -> Matrices | None:
    *batch, rows, columns = zip(view.shape, view.strides, strict=True)
    batch = [(extent, stride) for extent, stride in batch if not same(extent, 1)]
    if not all(same(outer, inner * as_extent(n)) for (_, outer), (n, inner) in pairwise(batch)):
        return None
    batch_stride = batch[-1][1] if batch else 0
    if not never_negative(batch_stride):
        return None
    for is_transposed, (count, leading), (length, step) in (
        (False, rows, columns),
        (True, columns, rows),
    ):
        leading = as_extent(length) if same(count, 1) else leading
        if (same(length, 1) or same(step, 1)) and never_negative(leading - as_extent(length)):
            return Matrices(is_transposed, leading, batch_stride)
    return None
