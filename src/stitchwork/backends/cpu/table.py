"""Bound steps as rows of pool.ll's `%Step`. Branches and loops become jumps among them."""

from __future__ import annotations

import functools
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stitchwork.backends.cpu.pool import Pool
from stitchwork.compiler.backend import Conditional, Place, Step, While, Work
from stitchwork.loops.buffers import Buffer

_WORTH_SHARING = 20_000
"""Less work than this takes one thread no longer than handing it out would."""
_MOST_CHUNKS_PER_THREAD = 16
_WORK_OF_A_ROW = 20
_WORDS = 4
_UNLESS_CLEAR, _UNLESS_SET, _ALWAYS = range(3)


@functools.cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}Q").pack


class Task(NamedTuple):
    function: int
    places: Sequence[Place]
    pieces: int
    work: int


class Table:
    def __init__(
        self,
        steps: Sequence[Step],
        task: Callable[[Work], Task],
        places: Mapping[Buffer, Place],
        pool: Pool,
        may_spin: bool,
        code: object,
    ) -> None:
        self._pool, self._may_spin = pool, may_spin
        self._referents = [code]
        self._rows = array("q")
        self._targets: dict[int, int] = {}
        self._add(steps, task, places)
        self._rows.extend([0] * _WORDS)
        self._address = self._rows.buffer_info()[0]
        for jump, target in self._targets.items():
            self._rows[jump] = self._address + target * self._rows.itemsize
        self._is_shared = any(share > 0 for share in self._rows[_WORDS - 1 :: _WORDS])

    def launch(self, addresses: Sequence[int]) -> None:
        packed = _packer(len(addresses))(*addresses)
        if self._is_shared:
            self._pool.share(self._address, packed, self._may_spin)
        else:
            self._pool.run(self._address, packed)

    def _add(
        self, steps: Sequence[Step], task: Callable[[Work], Task], places: Mapping[Buffer, Place]
    ) -> int:
        """Returns the work in the steps, with one trip for each loop."""
        total = 0
        for step in steps:
            if not isinstance(step, Conditional):
                total += self._add_task(task(step))
                continue
            flag = places[step.flag]
            skip, start = self._add_jump(flag, _UNLESS_SET), len(self._rows)
            work = self._add(step.bodies[0], task, places)
            if isinstance(step, While):
                self._targets[self._add_jump(flag, _UNLESS_CLEAR, work)] = start
            else:
                past_otherwise = self._add_jump(flag, _ALWAYS)
                self._targets[skip], skip = len(self._rows), past_otherwise
                work = max(work, self._add(step.bodies[1], task, places))
            self._targets[skip] = len(self._rows)
            total += work
        return total

    def _add_task(self, task: Task) -> int:
        threads = self._pool.threads
        is_shared = min(task.pieces, threads) > 1 and task.work >= _WORTH_SHARING
        share = min(-(-task.pieces // threads), _MOST_CHUNKS_PER_THREAD) if is_shared else 0
        self._rows.extend([task.function, self._packed(task.places), task.pieces, share])
        return task.work + _WORK_OF_A_ROW

    def _add_jump(self, flag: Place, when: int, work: int = 0) -> int:
        self._rows.extend([0, self._packed([flag]), when, -min(work + _WORK_OF_A_ROW, 2**62)])
        return len(self._rows) - _WORDS

    def _packed(self, places: Sequence[Place]) -> int:
        self._referents.append(packed := array("q", [n for place in places for n in place]))
        return packed.buffer_info()[0]
