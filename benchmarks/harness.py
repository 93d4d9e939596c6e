"""The method: prepare the engines, check their results, then let them take turns."""

import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES, OURS
from benchmarks.new_process import NewProcess
from benchmarks.worker import EngineError, Worker
from benchmarks.workload import Arrays, Workload

CACHE_VARIABLES = (
    "STITCHWORK_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TMPDIR",  # Inductor keeps precompiled headers there.
)


@dataclass
class Timings:
    """For each engine, its seconds per call or why there are none."""

    samples: dict[str, list[float]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        return {engine: statistics.median(times) for engine, times in self.samples.items()}

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = self.medians
        ours = peers.pop(OURS, None)
        return min(peers.values()) / ours if ours and peers else None

    def refuse(self, engine: str, reason: str) -> None:
        self.samples.pop(engine, None)
        self.failures[engine] = reason

    @contextmanager
    def noting_failure(self, engine: str) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self.refuse(engine, str(error))


class Harness:
    def __init__(self, device: str, turns: int) -> None:
        self.device, self._turns = device, turns
        self.hardware = device
        self.versions: set[str] = set()
        self._workers = {engine: Worker(engine, device) for engine in ENGINES}

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._workers)) as pool:
            pool.map(Worker.stop, self._workers.values())

    def time_calls(self, workload: Workload, engines: Sequence[str]) -> Timings:
        timings, results = Timings(), {}

        def prepare(engine: str) -> None:
            with timings.noting_failure(engine):
                self._identify(self._workers[engine])
                results[engine] = self._workers[engine].call("prepare", workload)

        with ThreadPoolExecutor(len(engines)) as pool:
            list(pool.map(prepare, engines))
        _refuse_wrong(timings, {e: results[e] for e in engines if e in results}, workload.tolerance)
        for engine in list(engines) * self._turns:
            if engine not in timings.failures:
                with timings.noting_failure(engine):
                    samples = self._workers[engine].call("take_turn")
                    timings.samples.setdefault(engine, []).extend(samples)
        return timings

    def time_first_results(self, workload: Workload, engines: Sequence[str]) -> Timings:
        """One sample each, in a new process with empty caches. Starting up is not counted."""
        timings, results = Timings(), {}
        for engine in engines:
            with timings.noting_failure(engine):
                seconds, results[engine] = self._from_cold(engine, "first_result", workload)
                timings.samples[engine] = [seconds]
        _refuse_wrong(timings, results, workload.tolerance)
        return timings

    def time_new_shapes(self, workload: Workload, engines: Sequence[str]) -> Timings:
        """A shape is new only once, so every turn is a new process with empty caches."""
        timings, results = Timings(), {}
        for engine in list(engines) * self._turns:
            if engine not in timings.failures:
                with timings.noting_failure(engine):
                    seconds, results[engine] = self._from_cold(engine, "new_shapes", workload)
                    timings.samples.setdefault(engine, []).append(seconds)
        _refuse_wrong(timings, results, workload.tolerance)
        return timings

    def time_warm_starts(self, workload: Workload, engines: Sequence[str]) -> Timings:
        """Each engine saves its model. Then every turn is a new process, imports included."""
        timings, results, processes = Timings(), {}, {}
        with tempfile.TemporaryDirectory() as root:
            for engine in engines:
                worker, folder = self._workers[engine], Path(root, engine)
                folder.mkdir()
                with timings.noting_failure(engine):
                    self._identify(worker)
                    processes[engine] = NewProcess(*worker.call("save", workload, folder), folder)
                    processes[engine].start()
                    _, results[engine] = processes[engine].start()  # This one used the caches.
            _refuse_wrong(timings, results, workload.tolerance)
            for engine in list(engines) * self._turns:
                if engine not in timings.failures:
                    with timings.noting_failure(engine):
                        seconds, _ = processes[engine].start()
                        timings.samples.setdefault(engine, []).append(seconds)
        return timings

    def _from_cold(self, engine: str, method: str, workload: Workload) -> tuple[float, Arrays]:
        with tempfile.TemporaryDirectory() as folder:
            worker = Worker(engine, self.device, dict.fromkeys(CACHE_VARIABLES, folder))
            try:
                self._identify(worker)
                return worker.call(method, workload)
            finally:
                worker.stop()

    def _identify(self, worker: Worker) -> None:
        self.hardware, version = worker.call("describe")
        self.versions.add(version)


def _refuse_wrong(timings: Timings, results: dict[str, Arrays], tolerance: float) -> None:
    """Compare every engine's results with the first peer's."""
    judge = next((engine for engine in results if engine != OURS), None)
    for engine, arrays in results.items():
        if judge not in (None, engine):
            error = relative_error(arrays, results[judge])
            if not error <= tolerance:
                timings.refuse(engine, f"wrong result: differs from {judge} by {error:.1e}")


def relative_error(results: Arrays, expected: Arrays) -> float:
    """The worst of the results' errors, each relative to its norm. NaN if any holds a NaN."""
    if [x.shape for x in results] != [x.shape for x in expected]:
        return np.inf
    errors = [
        np.linalg.norm(np.subtract(x, y, dtype=float)) / (np.linalg.norm(y.astype(float)) or 1)
        for x, y in zip(results, expected, strict=True)
    ]
    return float(np.max(errors, initial=0))
