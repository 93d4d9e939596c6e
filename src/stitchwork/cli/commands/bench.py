"""`stitchwork bench`"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Annotated

import numpy as np
from typer import Option

import stitchwork as sw
from stitchwork.cli import options, terminal
from stitchwork.cli.feeds import Feed, sample_feeds, show_feeds
from stitchwork.cli.models import open_model
from stitchwork.runtime.inspection.units import quantity

_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}
_SECONDS = 2.0
_FEWEST_RUNS = 10


def bench(
    file: options.ModelFile,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    seed: options.Seed = 0,
    runs: Annotated[
        int | None,
        Option(
            "--runs",
            metavar="N",
            min=1,
            help=f"Timed calls. By default those of {_SECONDS:g} seconds, and at least"
            f" {_FEWEST_RUNS}.",
        ),
    ] = None,
    warmup: Annotated[
        int, Option("--warmup", metavar="N", min=0, help="Calls between the first and those.")
    ] = 3,
    entry: options.Entry = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    as_json: options.Json = False,
) -> None:
    """Time a model's first call, and its later ones.

    Inputs that are not given get random values. The first call includes loading and compiling.
    """
    start = perf_counter()
    model = open_model(file, entry)
    opening = perf_counter() - start
    feeds = sample_feeds(model, inputs or [], shapes or [], seed)

    start = perf_counter()
    executable = model.compile(device, precision=precision)
    with terminal.progress(f"Compiling and running {file.name}"):
        call = _finishing_call(executable, feeds)
        call()
        first_call = opening + perf_counter() - start
    with terminal.progress(f"Timing {file.name}", is_timed=True):
        _timed(call, warmup, 0)
        times = _timed(call, runs, 0) if runs else _timed(call, _FEWEST_RUNS, _SECONDS)

    figures = {name: float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()}
    if as_json:
        terminal.show_json(
            {
                "device": executable.device,
                "precision": precision,
                "inputs": [feed.record() for feed in feeds],
                "runs": len(times),
                "seconds": {"first_call": first_call, **figures},
            }
        )
        return
    show_feeds(feeds)
    headings = ["Device", "First call", "Runs", *map(str.capitalize, figures)]
    later = [quantity(seconds, "s") for seconds in figures.values()]
    row = [executable.device, quantity(first_call, "s"), len(times), *later]
    terminal.show_table(headings, [row], figures=headings[1:])


def _finishing_call(executable: sw.Executable, feeds: Sequence[Feed]) -> Callable[[], object]:
    """With the feeds on the device. It returns when the results are complete there."""
    arrays = [sw.to_device(feed.values, executable.device) for feed in feeds]
    fence = sw.to_device(0, executable.device)
    if fence.device == "cpu":
        return lambda: executable(*arrays)
    # A GPU only queues the run. Reading any of its memory waits for that.
    return lambda: (executable(*arrays), fence.item())


def _timed(call: Callable[[], object], runs: int, seconds: float) -> list[float]:
    """The times of at least so many calls, which together take at least so long."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < runs or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times
