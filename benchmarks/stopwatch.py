"""Times one engine, from inside its process."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES, Call
from benchmarks.hardware import HARDWARE
from benchmarks.workload import Arrays, Workload

BLOCK_SECONDS = 0.025
BLOCKS_PER_TURN = 3
MOST_COPIES_OF_FEEDS = 4
CHECKED_SHAPES = 10


class Stopwatch:
    def __init__(self, engine: str, device: str) -> None:
        self._engine = ENGINES[engine](device)
        self._hardware = HARDWARE[device]()
        self._calls: list[Call] = []
        self._results: list[Sequence[Any]] = []

    def describe(self) -> tuple[str, str]:
        return str(self._hardware), self._engine.version

    def first_result(self, workload: Workload) -> tuple[float, Arrays]:
        """The seconds from having the weights in NumPy to having the results there, and those."""
        feeds = workload.generate(np.random.default_rng(0))
        start = time.perf_counter()
        call = self._engine.bind(self._engine.build(workload, feeds), feeds)
        results = [self._engine.download(result) for result in call()]
        return time.perf_counter() - start, results

    def new_shapes(self, workload: Workload) -> tuple[float, Arrays]:
        """The seconds for one call on each shape, after a few others, and the last results."""
        first, timed = workload.generate_shapes(np.random.default_rng(0))
        function = self._engine.build(workload, first[0])
        for feeds in first:
            self._engine.flush(self._engine.bind(function, feeds)())
        calls = [self._engine.bind(function, feeds) for feeds in timed]
        checked: list[Any] = []
        self._hardware.synchronize()
        start = time.perf_counter()
        for call in calls[:-CHECKED_SHAPES]:
            call()
        for call in calls[-CHECKED_SHAPES:]:
            checked += map(self._engine.keep, call())
        self._engine.flush(checked)
        self._hardware.synchronize()
        return time.perf_counter() - start, [self._engine.download(x) for x in checked]

    def save(self, workload: Workload, folder: Path) -> tuple[list[str], list[str]]:
        """Write the model and the feeds. Gives the program to run, and the feeds' files."""
        feeds = workload.generate(np.random.default_rng(0))
        files = [str(folder / f"feed{number}.npy") for number in range(len(feeds))]
        for file, feed in zip(files, feeds, strict=True):
            np.save(file, feed)
        return self._engine.save(workload, feeds, str(folder / "model")), files

    def prepare(self, workload: Workload) -> Arrays:
        """Compile and warm up. Gives a late call's results: the first may take another path."""
        self._calls, self._results = [], []
        feeds = workload.generate(np.random.default_rng(0))
        function = self._engine.build(workload, feeds)
        bind = self._engine.bind_numpy if workload.is_numpy_in_and_out else self._engine.bind
        copies = math.ceil(2 * self._hardware.cache_to_defeat / sum(x.nbytes for x in feeds))
        for _ in range(min(max(copies, 1), MOST_COPIES_OF_FEEDS)):
            self._calls.append(bind(function, feeds))
            self._results.append(())
        self._time(rotations=3)
        download = np.array if workload.is_numpy_in_and_out else self._engine.download
        results = [download(result) for result in self._results[-1]]
        _wait_until_idle()
        return results

    def take_turn(self) -> list[float]:
        """The seconds per call in each of a few blocks of calls, made back to back."""
        rotations = 1
        while (seconds := self._time(rotations)) < BLOCK_SECONDS:  # This is the warm-up too.
            rotations = math.ceil(1.2 * rotations * BLOCK_SECONDS / seconds)
        calls = rotations * len(self._calls)
        samples = [self._time(rotations) / calls for _ in range(BLOCKS_PER_TURN)]
        _wait_until_idle()
        return samples

    def _time(self, rotations: int) -> float:
        results, calls = self._results, list(enumerate(self._calls))
        self._hardware.synchronize()
        start = time.perf_counter()
        for _ in range(rotations):
            for k, call in calls:
                results[k] = ()  # So each copy of the feeds reuses the memory of its own results.
                results[k] = call()
        self._engine.flush(results)
        self._hardware.synchronize()
        return time.perf_counter() - start


def _wait_until_idle() -> None:
    """Worker threads spin for a while after a call, and would slow the next engine."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.001:
            return
