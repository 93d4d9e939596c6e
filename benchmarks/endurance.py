"""The memory of a process after each quarter of many runs, many shapes and many dropped graphs."""

import argparse
import gc
import os
import resource
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

import stitchwork as sw
from benchmarks.hardware import Gpu

Reading = TypeVar("Reading")
Trial = Callable[[str], Callable[[int], None]]
"""From a device to a function that does one round, given its number, and checks the result."""

WIDTH = 16


def runs(device: str) -> Callable[[int], None]:
    """A training step with dropout and a loop. Every tenth goes through a queue."""
    graph = sw.Graph()
    x, steps = graph.placeholder((8, WIDTH)), graph.variable(0)
    w = graph.variable(np.eye(WIDTH, dtype=np.float32))
    h = sw.for_loop(2, lambda _, h: sw.tanh(h @ w), sw.dropout(x, 0.1))
    (dw,) = sw.gradients(sw.mean(h * h), [w])
    updates = [w.assign(w - 1e-3 * dw), steps.assign(steps + 1)]
    step = sw.compile([x], [h, steps], updates=updates, device=device)

    def run(number: int) -> None:
        feed = np.ones(x.shape, np.float32)
        _, count = step(feed) if number % 10 else step.run_async([feed]).result()
        assert count.item() == number + 1

    return run


def shapes(device: str) -> Callable[[int], None]:
    """One executable at every length up to 3,000, in a scattered order. Each is run three times."""
    x = sw.Graph().placeholder((None, WIDTH))
    scores = sw.softmax(x @ np.ones((WIDTH, WIDTH), np.float32))
    executable = sw.compile([x], [scores, sw.sum(scores)], device=device)

    def run(number: int) -> None:
        rows = 1 + number * 1237 % 3000
        for _ in range(3):  # A GPU records a graph at the second.
            assert executable(np.ones((rows, WIDTH), np.float32))[1].item() == rows

    return run


def graphs(device: str) -> Callable[[int], None]:
    """Each has weights, and machine code that no other has."""

    def run(number: int) -> None:
        graph = sw.Graph()
        x, w = graph.placeholder((WIDTH,)), graph.variable(np.ones((2048, WIDTH), np.float32))
        y = sw.sum(sw.relu(w * x + number), axis=1)
        (result,) = sw.run({x: np.ones(WIDTH, np.float32)}, [y], device=device)
        assert result[-1] == WIDTH * (number + 1)

    return run


TRIALS: dict[Trial, int] = {runs: 100_000, shapes: 3000, graphs: 2000}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def quarterly(trial: Trial, rounds: int, device: str, read: Callable[[], Reading]) -> list[Reading]:
    run, readings = trial(device), []
    for quarter in range(4):
        for number in range(rounds * quarter // 4, rounds * (quarter + 1) // 4):
            run(number)
        gc.collect()
        readings.append(read())
    return readings


def lines(trials: Collection[str], device: str, fraction: float) -> Iterator[str]:
    gauges = {"resident": resident_bytes} | ({"GPU": Gpu().used_bytes} if device == "cuda" else {})
    yield from ("| MiB | 1/4 | 2/4 | 3/4 | 4/4 |", "|---|---|---|---|---|")
    for trial, count in TRIALS.items():
        if trial.__name__ not in trials:
            continue
        rounds = round(count * fraction)
        readings = quarterly(trial, rounds, device, lambda: [read() for read in gauges.values()])
        for gauge, levels in zip(gauges, zip(*readings, strict=True), strict=True):
            cells = " | ".join(f"{level / 2**20:,.1f}" for level in levels)
            yield f"| {rounds:,} {trial.__name__}, {gauge} | {cells} |"


if __name__ == "__main__":
    every = [trial.__name__ for trial in TRIALS]
    parser = argparse.ArgumentParser("python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda", "reference"), default="cpu")
    parser.add_argument("--trials", choices=every, nargs="+", default=every)
    parser.add_argument("--fraction", type=float, default=1, help="of the usual numbers of rounds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["STITCHWORK_CACHE"]:
        for line in lines(arguments.trials, arguments.device, arguments.fraction):
            print(line, flush=True)
