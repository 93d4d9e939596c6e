"""Stable sorting, and the greatest or least few. NaN ranks above +inf, and -0 ties with +0."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.op import InputGradients, Structured
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int
from stitchwork.loops.dtypes import DType
from stitchwork.loops.evaluator import evaluation_type
from stitchwork.loops.indexing import Shape
from stitchwork.loops.integers import Int
from stitchwork.ops.arguments import as_axis, replaced
from stitchwork.ops.gather import Gather, scatter_fold
from stitchwork.ops.shapes import moveaxis
from stitchwork.ops.views import Reshape


@dataclass(frozen=True)
class Sort(Structured):
    """The rows of a matrix in order. Equal elements keep their order, and all keep their bits."""

    descending: bool

    def shape(self, x: Shape) -> Shape:
        return x

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        result[...] = np.take_along_axis(operands[0], _order(operands[0], self.descending), 1)

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        length = x.extents[1]
        return [scatter_fold(grad, Argsort(self.descending, length)(x), 1, length)]


@dataclass(frozen=True)
class Argsort(Structured):
    """Where the first `count` elements of each row of `Sort` come from, as int32."""

    descending: bool
    count: Int

    def shape(self, x: Shape) -> Shape:
        return (x[0], self.count)

    def result_dtype(self, *dtypes: DType) -> DType:
        return DType.int32

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        result[...] = _order(operands[0], self.descending)[:, : result.shape[1]]


class Ordering(NamedTuple):
    """What a back end's code for either op depends on, apart from sizes."""

    dtype: DType
    descending: bool
    gives_positions: bool

    @staticmethod
    def of(op: Sort | Argsort, dtype: DType) -> Ordering:
        return Ordering(dtype, op.descending, isinstance(op, Argsort))

    @property
    def result_dtype(self) -> DType:
        return DType.int32 if self.gives_positions else self.dtype

    @property
    def infinity_bits(self) -> int:
        """0 if the type has no infinity."""
        infinity = np.array(math.inf if self.dtype.is_float else 0, self.dtype.numpy)
        return int(infinity.view(f"u{self.dtype.itemsize}"))


def _order(rows: NDArray[Any], descending: bool) -> NDArray[Any]:
    keys = rows.astype(evaluation_type(DType[rows.dtype.name]))
    if not descending:
        return np.argsort(keys, axis=1, kind="stable")
    from_the_end = np.argsort(keys[:, ::-1], axis=1, kind="stable")
    return np.arange(rows.shape[1])[::-1][from_the_end[:, ::-1]]


def _along(x: Tensor, axis: int, op: Sort | Argsort) -> Tensor:
    """Apply an op of rows along any axis."""
    rows = moveaxis(x, axis, -1)
    *others, length = rows.extents
    if length > 2**31 - 1:
        raise ShapeError("an axis of 2**31 elements or more is too long to sort")
    ordered = op(Reshape((math.prod(others), length))(rows))
    return moveaxis(
        Reshape(replaced(rows.extents, len(others), ordered.extents[1]))(ordered), -1, axis
    )


@composite()
def sort(x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """`x` in order along an axis. NaN ranks above +inf. It is stable whatever `stable` says."""
    return _along(x, as_axis(axis, len(x.extents)), Sort(descending))


@composite(dtypes=lambda **_: [DType.int32])
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The int32 positions that `sort` takes its elements from. Ties keep their order either way."""
    axis = as_axis(axis, len(x.extents))
    return _along(x, axis, Argsort(descending, x.extents[axis]))


def _first_few(x: Tensor, k: Int, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    axis, k = as_axis(axis, len(x.extents)), as_int(k, "k")
    if k < 0 or k > x.extents[axis]:
        raise ShapeError(f"k is {k}, but the axis has {x.extents[axis]} elements")
    indices = _along(x, axis, Argsort(descending, k))
    return Gather(axis)(x, indices), indices


@composite(dtypes=lambda x, **_: [x.dtype, DType.int32], returns_tuple=True)
def top_k(x: Tensor, k: Int, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` greatest values along an axis, greatest first, and their int32 positions.

    Of equal values the one at the lower position comes first.
    """
    return _first_few(x, k, axis, descending=True)


@composite(dtypes=lambda x, **_: [x.dtype, DType.int32], returns_tuple=True)
def bottom_k(x: Tensor, k: Int, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """`top_k` for the least values, least first."""
    return _first_few(x, k, axis, descending=False)
