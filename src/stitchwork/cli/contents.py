"""Counts what an executable's graph holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import stitchwork as sw
from stitchwork.graph.definition import Definition
from stitchwork.graph.region import all_nodes
from stitchwork.graph.sources import Stored
from stitchwork.ops.creation import Full


@dataclass(frozen=True)
class Weights:
    tensors: int
    elements: int
    bytes: int

    @staticmethod
    def of(arrays: list[sw.Array]) -> Weights:
        return Weights(len(arrays), sum(x.size for x in arrays), sum(x.nbytes for x in arrays))


@dataclass(frozen=True)
class Contents:
    """An op in a branch, a loop or a callable counts once."""

    ops: dict[str, int]
    """The most frequent come first."""
    constants: Weights
    variables: Weights

    @staticmethod
    def of(executable: sw.Executable) -> Contents:
        definitions = dict.fromkeys(_with_callees(executable._definition))
        ops = [
            node.op for node in dict.fromkeys(all_nodes(n for x in definitions for n in x.nodes))
        ]
        counts = Counter(op.name for op in ops if not isinstance(op, Stored | Full))
        stored = dict.fromkeys(op for op in ops if isinstance(op, Stored))
        constants, variables = (
            Weights.of([op.cell.array for op in stored if op.name == kind])
            for kind in ("constant", "variable")
        )
        return Contents(dict(counts.most_common()), constants, variables)


def _with_callees(definition: Definition) -> Iterator[Definition]:
    yield definition
    for callee in definition.callables.values():
        yield from _with_callees(callee)
