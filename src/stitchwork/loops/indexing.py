"""Between shapes, indices and flat offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from stitchwork.loops.integers import (
    Axis,
    Int,
    Integer,
    as_extent,
    from_terms,
    is_size,
    same,
    terms_of,
)

Shape: TypeAlias = tuple[Int, ...]
Index: TypeAlias = tuple[Int, ...]


def is_empty(shape: Sequence[Int]) -> bool:
    return any(extent == 0 for extent in shape)


def volume(shape: Sequence[Int]) -> Int:
    """The number of elements of a shape that is not empty, as a single term."""
    return math.prod(map(as_extent, shape))


def row_major_strides(shape: Sequence[Int]) -> tuple[Int, ...]:
    return tuple(volume(shape[position + 1 :]) for position in range(len(shape)))


def dot(index: Sequence[Int], strides: Sequence[Int]) -> Int:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


def ravel(index: Sequence[Int], shape: Sequence[Int]) -> Int:
    return dot(index, row_major_strides(shape))


def unravel(offset: Int, shape: Sequence[Int]) -> Index:
    strides = row_major_strides(shape)
    return tuple(offset // s % as_extent(n) for s, n in zip(strides, shape, strict=True))


def counter(name: str, extent: Int, is_inner: bool = False) -> Int:
    """An axis, or 0 where there is nothing to count."""
    return 0 if same(extent, 1) else Axis(name, as_extent(extent), is_inner)


def counters(prefix: str, shape: Sequence[Int], is_inner: bool = False) -> Index:
    return tuple(counter(f"{prefix}{k}", extent, is_inner) for k, extent in enumerate(shape))


def axes_among(index: Sequence[Int]) -> tuple[Axis, ...]:
    return tuple(i for i in index if isinstance(i, Axis))


def depends_on(value: Int, axis: Axis) -> bool:
    return isinstance(value, Integer) and axis in value.axes


def stride_along(offset: Int, axis: Axis) -> Int | None:
    """How far `offset` moves with each step of `axis`, if always equally far."""
    stride: Int = 0
    for monomial, coefficient in terms_of(offset).items():
        if any(axis in atom.axes for atom in monomial):
            others = tuple(atom for atom in monomial if atom is not axis)
            if len(others) != len(monomial) - 1 or not all(map(is_size, others)):
                return None
            stride += from_terms({others: coefficient})
    return stride
