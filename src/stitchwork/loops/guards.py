"""Guards: the facts about symbolic sizes that a compilation relied on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from stitchwork.loops.integers import Integer

Relation: TypeAlias = Callable[[int, int], bool]
Guards: TypeAlias = dict[tuple["Integer", Relation], bool]
"""For each `(size, relation)`, whether `relation(size, 0)` held."""

_recording: ContextVar[Guards] = ContextVar("guards")


@contextmanager
def recording_guards() -> Iterator[Guards]:
    guards: Guards = {}
    token = _recording.set(guards)
    try:
        yield guards
    finally:
        _recording.reset(token)


def record_guard(size: Integer, relation: Relation, outcome: bool) -> bool:
    _recording.get()[size, relation] = outcome
    return outcome
