"""`stitchwork profile`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from stitchwork.cli import options, terminal
from stitchwork.cli.destinations import check_destination, writing
from stitchwork.cli.feeds import files_read, sample_feeds, show_feeds
from stitchwork.cli.models import open_model


def profile(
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
            help="Timed calls. By default those of half a second, from 5 to 100.",
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        Option("--trace", metavar="FILE", help="Save a run to a .json file that Perfetto opens."),
    ] = None,
    entry: options.Entry = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    as_json: options.Json = False,
) -> None:
    """Time each kernel, against the most that the device can do.

    Inputs that are not given get random values.
    """
    model = open_model(file, entry)
    feeds = sample_feeds(model, inputs or [], shapes or [], seed)
    if trace:
        check_destination(trace, [".json"], files_read(model, feeds))

    executable = model.compile(device, precision=precision)
    values = [feed.values for feed in feeds]
    with terminal.progress(f"Compiling and running {file.name}"):
        executable(*values)
    with terminal.progress(f"Measuring the device and timing {file.name}", is_timed=True):
        measured = executable.profile(*values, runs=runs)
    if trace:
        with writing(trace) as draft:
            measured.save_trace(draft)

    if as_json:
        settings = {"precision": precision, "inputs": [feed.record() for feed in feeds]}
        terminal.show_json(settings | measured.to_json())
    else:
        show_feeds(feeds)
        terminal.show(*str(measured).split("\n"))
