"""Has a matmul read a sparse matrix's entries, so that nothing needs the dense form.

It is part of `purify`. So gradients are taken of the product over the entries, and a branch, a loop
or a later phase takes the entries along and not the matrix.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import Composite, composite
from stitchwork.graph.node import Operation
from stitchwork.graph.region import all_nodes
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType
from stitchwork.ops.gradients import Gradients
from stitchwork.ops.matmul import matmul
from stitchwork.ops.shapes import ShapeLike, matrix_transpose, moveaxis, permute_dims
from stitchwork.ops.sparse import SparseStorage, as_sparse_matrix, contracted, sparse


def gradient_targets(nodes: Iterable[Operation]) -> set[Tensor]:
    return {x for n in all_nodes(nodes) if isinstance(n.op, Gradients) for x in n.inputs[2:]}


def sparse_product(
    node: Operation, inputs: Sequence[Tensor], targets: Container[Tensor]
) -> list[Tensor]:
    """The pure output of a user's node, if that is such a matmul. `inputs` are the pure ones.

    A matrix that is among the `targets` of a gradient stays dense, as that gradient is.
    """
    if _arguments(node, matmul) is None:
        return []
    for side in (0, 1):
        x, pure = node.inputs[side], inputs[side]
        reorderings: list[Operation] = []
        while x not in targets and x.node.op is pure.node.op:
            if entries := _arguments(pure.node, sparse):
                axis = (side + sum(map(_transposes, reorderings))) % 2
                return [_product(**entries, axis=axis, dense=inputs[1 - side], is_left=side == 0)]
            if not _reorders_axes(x.node):
                break
            reorderings.append(x.node)
            x, pure = x.node.inputs[0], pure.node.inputs[0]
    return []


def _arguments(node: Operation, function: Callable[..., Any]) -> dict[str, Any] | None:
    """If the node is a call of this function."""
    if isinstance(op := node.op, Composite) and op.function is inspect.unwrap(function):
        return op.bind(node.inputs)
    return None


def _reorders_axes(node: Operation) -> bool:
    """In a way that does not depend on data."""
    functions = permute_dims, moveaxis, matrix_transpose
    return len(node.inputs) == 1 and any(_arguments(node, function) for function in functions)


def _transposes(reordering: Operation) -> bool:
    """Whether it exchanges the axes of a matrix, however it names them."""
    (result,) = reordering.op.infer(TensorType(reordering.inputs[0].dtype, (2, 3)))
    return result.shape == (3, 2)


@composite(shown_as="matmul")
def _product(
    values: Tensor,
    indices: Tensor,
    other_indices: Tensor,
    shape: ShapeLike,
    storage: SparseStorage | str,
    axis: int,
    dense: Tensor,
    is_left: bool,
) -> Tensor:
    if not dense.extents:
        raise ShapeError("the operands must have rank 1 or more")
    matrix = as_sparse_matrix(values, indices, other_indices, shape, storage)
    return contracted(matrix, axis, dense, -2 if is_left and len(dense.extents) > 1 else -1)
