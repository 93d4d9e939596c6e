"""Sparse matrices. They act as dense ones, but a product with one costs only its entries."""

from __future__ import annotations

import enum

from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.ops.shapes import ShapeLike


class SparseStorage(enum.Enum):
    """What the two index tensors of a sparse matrix hold."""

    COO = 0
    """Each value's row, and each value's column."""
    CSC = 1
    """Each value's row, and where each column starts among the values, with the end last."""
    CSR = 2
    """Each value's column, and where each row starts among the values, with the end last."""


@composite()
def sparse(
    values: Tensor,
    indices: Tensor,
    other_indices: Tensor,
    shape: ShapeLike,
    *,
    storage: SparseStorage | str = "coo",
) -> Tensor:
    """A matrix of `shape` with `values` at the places that `storage` says, and 0 elsewhere."""
    raise NotImplementedError
