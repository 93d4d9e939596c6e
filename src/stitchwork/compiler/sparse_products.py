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
from stitchwork.ops.gradients import Gradients
from stitchwork.ops.matmul import matmul
from stitchwork.ops.shapes import ShapeLike, matrix_transpose, permute_dims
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
        x, pure, axis = node.inputs[side], inputs[side], side
        while x not in targets and x.node.op is pure.node.op:
            if entries := _arguments(pure.node, sparse):
                return [_product(**entries, axis=axis, dense=inputs[1 - side], is_left=side == 0)]
            if not _is_transpose(x.node):
                break
            x, pure, axis = x.node.inputs[0], pure.node.inputs[0], 1 - axis
    return []


def _arguments(node: Operation, function: Callable[..., Tensor]) -> dict[str, Any] | None:
    """If the node is a call of this function."""
    if isinstance(op := node.op, Composite) and op.function is inspect.unwrap(function):
        return op.bind(node.inputs)
    return None


def _is_transpose(node: Operation) -> bool:
    """Supposing that its operand is a matrix."""
    if (permuted := _arguments(node, permute_dims)) and len(node.inputs) == 1:
        return permuted["axes"] in (None, (1, 0), (-1, -2))
    return _arguments(node, matrix_transpose) is not None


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
