"""Asking for gradients. The compiler works them out once the feeds' types are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stitchwork.errors import DTypeError, GraphError, ShapeError
from stitchwork.graph.op import Op
from stitchwork.graph.tensor import Operand, Tensor
from stitchwork.graph.types import TensorType, as_sequence, shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.ops.arguments import as_list, broadcast_shapes, common_dtype
from stitchwork.ops.arithmetic import positive
from stitchwork.ops.casts import astype
from stitchwork.ops.creation import as_tensors, full
from stitchwork.ops.dynamic import shape
from stitchwork.ops.shapes import broadcast_to
from stitchwork.ops.slicing import concat


@dataclass(frozen=True)
class Gradients(Op):
    """Its inputs are the differentiated tensor, the seed, and the tensors to differentiate by."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        y, seed, *xs = inputs
        if not all(x.dtype.is_inexact for x in inputs):
            raise DTypeError("only float and complex tensors have gradients")
        _check_seed(y, seed)
        return tuple(xs)


def _check_seed(y: TensorType, seed: TensorType) -> None:
    common_dtype(y.dtype, seed.dtype)
    is_ranked = y.shape is not None and seed.shape is not None
    if is_ranked and shapes_differ(broadcast_shapes(y.extents, seed.extents), y.extents):
        raise ShapeError("the seed must broadcast to the differentiated tensor")


def gradients(y: Tensor, xs: Sequence[Tensor], *, seed: Operand = 1) -> tuple[Tensor, ...]:
    """The gradient of `sum(y * seed)` with respect to each of `xs`, with `seed` held fixed.

    Tensors that `y` does not depend on get zeros. The results can be differentiated again.
    """
    rule = "gradients: takes a tensor and a list of tensors"
    (y,), xs = as_list([y], Tensor, rule), as_list(xs, Tensor, rule)
    return y.graph._add(Gradients(), *as_tensors(y, seed), *xs).outputs


def pullback(
    op: Callable[..., Any],
    gradient: Tensor | Sequence[Tensor | None],
    /,
    *operands: Any,
    wrt: int | str | Sequence[int | str] = 0,
    **options: Any,
) -> Any:
    """The gradient of one operand of `op(*operands, **options)`, given that of the result.

    `wrt` is the operand's position or keyword, or a list of such for a tuple of gradients. If its
    values do not matter, as in a convolution, and it has the gradient's type, its shape may stand
    in its place. For an op of several results, `gradient` is the first one's, or a list with None
    for those that have none.
    """
    seeds = list(as_sequence(gradient))
    given = as_list(
        [g for g in seeds if g is not None], Tensor, "pullback: a gradient must be a tensor"
    )
    arguments: dict[Any, Any] = dict(enumerate(operands)) | options
    keys = list(as_sequence(wrt))
    if not (
        callable(op) and given and all(isinstance(k, int | str) and k in arguments for k in keys)
    ):
        raise GraphError("pullback: takes an op, a gradient, and operands of which wrt names some")
    for key in keys:
        x = arguments[key]
        x = given[0].graph.constant(x) if isinstance(x, np.ndarray) else x
        if not isinstance(x, Tensor) or x.dtype.is_integer:
            x = broadcast_to(full(given[0].graph, (), 0, given[0].dtype), x)
        arguments[key] = positive(x)  # A node of its own, even if it is another operand too.
    results = op(*map(arguments.get, range(len(operands))), **{k: arguments[k] for k in options})
    pairs = [(y, g) for y, g in zip(as_sequence(results), seeds, strict=False) if g is not None]
    if len(pairs) != len(given):
        raise GraphError("pullback: there are more gradients than results")
    y, seed = pairs[0] if len(pairs) == 1 else _in_one_vector(pairs)
    found = gradients(y, [arguments[key] for key in keys], seed=seed)
    return found if isinstance(wrt, list | tuple) else found[0]


def _in_one_vector(pairs: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Results, and their seeds, so that one pass back serves them all."""
    for y, seed in pairs:
        _check_seed(y.type, seed.type)
    dtype, *others = {y.dtype for y, _ in pairs}
    if others:
        dtype = DType.complex128 if any(y.dtype.is_complex for y, _ in pairs) else DType.float64
    ys = [astype(y, dtype) for y, _ in pairs]
    seeds = [astype(broadcast_to(seed, shape(y)), dtype) for y, seed in pairs]
    return concat(ys, axis=None), concat(seeds, axis=None)
