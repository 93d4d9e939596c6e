"""Sequences and optional values. They are Python's lists and None, so they cost a run nothing."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import stitchwork as sw
from stitchwork.errors import OnnxError
from stitchwork.graph.tensor import Tensor
from stitchwork.onnx.sizes import along, are_known, entries, extent, number, static_shape
from stitchwork.onnx.translators import Node, Subgraph, Value, translates

LONGEST_SEQUENCE = 10_000


def _now(size: Any, what: str) -> int:
    if not are_known(value := number(size)):
        raise OnnxError(f"{what} must be known at import, as it shapes a sequence")
    return int(value)


def _place(position: Tensor, count: int, last: int) -> int:
    if not -count <= (place := _now(position, "the position")) <= last:
        raise OnnxError(f"position {place} is outside a sequence of {count}")
    return place + count if place < 0 else place


@translates("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@translates("SequenceConstruct")
def construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@translates("SequenceLength")
def length(sequence: list[Tensor], *, node: Node) -> Tensor:
    return node.graph.constant(len(sequence), sw.int64)


@translates("SequenceAt")
def at(sequence: list[Tensor], position: Tensor) -> Any:
    if are_known(number(position)):
        return sequence[_place(position, len(sequence), len(sequence) - 1)]
    return _chosen(sequence, number(position) % len(sequence))


def _chosen(sequence: list[Tensor], place: Tensor) -> Any:
    if not (half := len(sequence) // 2):
        return sequence[0]
    first, second = sequence[:half], sequence[half:]
    return sw.cond(
        place < half, lambda: _chosen(first, place), lambda: _chosen(second, place - half)
    )


@translates("SequenceInsert")
def insert(sequence: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    count = len(sequence)
    place = count if position is None else _place(position, count, count)
    return [*sequence[:place], x, *sequence[place:]]


@translates("SequenceErase")
def erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    last = len(sequence) - 1
    place = last if position is None else _place(position, len(sequence), last)
    return [*sequence[:place], *sequence[place + 1 :]]


@translates("SplitToSequence")
def split(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if split is not None and static_shape(split) != ():
        bounds = list(accumulate(entries(split), initial=0))
        return [along(x, axis, slice(*pair)) for pair in pairwise(bounds)]
    size = 1 if split is None else _now(split, "the pieces' size")
    starts = range(0, _now(extent(x, axis), "the axis' extent"), size)
    if len(starts) > LONGEST_SEQUENCE:
        raise OnnxError(f"a sequence may hold at most {LONGEST_SEQUENCE:,} tensors")
    return [
        along(x, axis, k if split is None and not keepdims else slice(k, k + size)) for k in starts
    ]


@translates("ConcatFromSequence")
def concat(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return sw.stack(sequence, axis=axis) if new_axis else sw.concat(sequence, axis=axis)


@translates("SequenceMap")
def map_over(
    sequence: list[Tensor], *others: Value, body: Subgraph, node: Node
) -> tuple[list[Tensor], ...]:
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    results = [body(*row) for row in zip(*columns, strict=True)]
    return tuple([row[k] for row in results] for k in range(len(node.outputs)))


@translates("Optional")
def optional(value: Value = None, *, type: object = None) -> Value:
    return value


@translates("OptionalHasElement")
def has_element(value: Value = None, *, node: Node) -> Tensor:
    return node.graph.constant(value is not None)


@translates("OptionalGetElement")
def get_element(value: Value) -> Value:
    if value is None:
        raise OnnxError("the optional value is absent")
    return value
