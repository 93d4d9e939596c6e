"""Asking for gradients. The compiler works them out once the feeds' types are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.graph.types import TensorType, shapes_differ
from stitchwork.ops.arguments import as_list, broadcast_shapes, common_dtype
from stitchwork.ops.creation import as_tensors


@dataclass(frozen=True)
class Gradients(Op):
    """Its inputs are the differentiated tensor, the seed, and the tensors to differentiate by."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        y, seed, *xs = inputs
        if not all(x.dtype.is_inexact for x in inputs):
            raise DTypeError("only float and complex tensors have gradients")
        common_dtype(y.dtype, seed.dtype)
        is_ranked = y.shape is not None and seed.shape is not None
        if is_ranked and shapes_differ(broadcast_shapes(y.extents, seed.extents), y.extents):
            raise ShapeError("the seed must broadcast to the differentiated tensor")
        return tuple(xs)


def gradients(y: Tensor, xs: Sequence[Tensor], *, seed: Operand = 1) -> tuple[Tensor, ...]:
    """The gradient of `sum(y * seed)` with respect to each of `xs`, with `seed` held fixed.

    Tensors that `y` does not depend on get zeros. The results can be differentiated again.
    """
    rule = "gradients: takes a tensor and a list of tensors"
    (y,), xs = as_list([y], Tensor, rule), as_list(xs, Tensor, rule)
    return y.graph._add(Gradients(), *as_tensors(y, seed), *xs).outputs
