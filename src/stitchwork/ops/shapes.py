"""Reshaping, permuting and broadcasting. None of them copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, TypeAlias

from stitchwork.errors import ShapeError
from stitchwork.graph.composite import composite
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import as_int, as_sequence, shapes_differ
from stitchwork.loops.integers import UNKNOWN, Int, same
from stitchwork.ops.arguments import Axes, as_axes, broadcast_shapes
from stitchwork.ops.views import Broadcast, Permute, Reshape

ShapeLike: TypeAlias = "int | Tensor | Sequence[Int | Tensor | None]"


def _extents(entries: Sequence[Any]) -> list[Int]:
    if any(entry is None for entry in entries):
        raise ShapeError(
            "None, which `.shape` gives for a dynamic extent, may only lead a reshape's shape;"
            " use -1 there, and broadcast by adding sw.zeros_like of the other tensor"
        )
    return [as_int(entry, "an extent") for entry in entries]


@composite(rank=lambda x, shape: len(shape) if isinstance(shape, tuple) else None)
def reshape(x: Tensor, shape: ShapeLike) -> Tensor:
    """The same elements in row-major order. One extent may be -1.

    Each None at the start of `shape` keeps the extent that the axis has, as a dynamic batch needs.
    """
    entries = as_sequence(shape)
    kept = len(list(takewhile(lambda entry: entry is None, entries[: len(x.extents)])))
    extents = _extents(entries[kept:])
    free = [axis for axis, extent in enumerate(extents) if same(extent, -1)]
    if len(free) > 1 or any(isinstance(extent, int) and extent < -1 for extent in extents):
        raise ShapeError(f"shape {shape} may hold one -1 and no other negative extent")
    # Kept axes cancel, so a dynamic or empty batch does not hide the other extents.
    have = math.prod(x.extents[kept:])
    want = math.prod(extent for axis, extent in enumerate(extents) if axis not in free)
    if (want == 0 or have % want != 0) if free else have != want:
        raise ShapeError(f"the elements of {list(x.extents)} do not fill shape {shape}")
    for axis in free:
        extents[axis] = have // want
    return Reshape((*x.extents[:kept], *extents))(x)


@composite()
def permute_dims(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`. Without `axes`, their order is reversed."""
    rank = len(x.extents)
    if axes is None:
        axes = range(rank)[::-1]
    if len(as_sequence(axes)) != rank:
        raise ShapeError(f"order {axes} must name each of the {rank} axes once")
    return Permute(as_axes(axes, rank))(x)


@composite()
def matrix_transpose(x: Tensor) -> Tensor:
    """Exchange the last two axes."""
    return moveaxis(x, -1, -2)


@composite()
def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    rank = len(x.extents)
    sources, destinations = as_axes(source, rank), as_axes(destination, rank)
    if len(sources) != len(destinations):
        raise ShapeError(f"source {source} and destination {destination} differ in length")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(rank) if axis not in sources)
    return Permute(tuple(moved[k] if k in moved else next(others) for k in range(rank)))(x)


@composite()
def broadcast_to(x: Tensor, shape: ShapeLike) -> Tensor:
    """Repeat `x` along new leading axes and those of extent 1."""
    extents = tuple(_extents(as_sequence(shape)))
    is_negative = any(isinstance(extent, int) and extent < 0 for extent in extents)
    if is_negative or shapes_differ(broadcast_shapes(x.extents, extents), extents):
        raise ShapeError(f"{list(x.extents)} does not broadcast to {shape}")
    return Broadcast(extents)(x)


@composite()
def expand_dims(x: Tensor, axis: int | Sequence[int] = 0) -> Tensor:
    """Insert axes of extent 1. `axis` gives their positions in the result."""
    rank = len(x.extents) + len(as_sequence(axis))
    new, old = as_axes(axis, rank), iter(x.extents)
    return Reshape(tuple(1 if k in new else next(old) for k in range(rank)))(x)


@composite()
def squeeze(x: Tensor, axis: Axes) -> Tensor:
    """Drop axes of extent 1. None drops all of them, and needs a static shape."""
    if axis is None:
        if any(extent is UNKNOWN for extent in x.extents):
            raise ShapeError("name the axes: the rank would depend on a dynamic extent")
        axis = [k for k, extent in enumerate(x.extents) if extent == 1]
    dropped = as_axes(axis, len(x.extents))
    if any(x.extents[k] != 1 for k in dropped):
        raise ShapeError(f"axis {axis} must have extent 1")
    return Reshape(tuple(n for k, n in enumerate(x.extents) if k not in dropped))(x)
