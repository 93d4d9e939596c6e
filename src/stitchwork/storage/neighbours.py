"""The ranks of a job that run on this machine, and so share its processors and its GPUs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Neighbours:
    number: int = 0
    """That of this process among them."""
    count: int = 1

    def settle(self, number: int, processors: Sequence[set[int]]) -> None:
        """Given what each may use. Those that the launcher has left on the same ones split them."""
        self.number, self.count = number, len(processors)
        if allowed := sorted(own := processors[number]):
            turn, sharing = processors[:number].count(own), processors.count(own)
            start, stop = (k * len(allowed) // sharing for k in (turn, turn + 1))
            os.sched_setaffinity(0, allowed[start : max(stop, start + 1)])


NEIGHBOURS = Neighbours()
