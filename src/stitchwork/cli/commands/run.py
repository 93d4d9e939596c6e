"""`stitchwork run`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

import stitchwork as sw
from stitchwork.cli import array_files, options, terminal
from stitchwork.cli.destinations import check_destination
from stitchwork.cli.errors import CommandError
from stitchwork.cli.feeds import files_read, given_feeds
from stitchwork.cli.models import Port, open_model
from stitchwork.runtime.inspection.units import counted

_VALUES_SHOWN = 4


def run(
    file: options.ModelFile,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Save the outputs to an .npz, .npy or .safetensors file.",
        ),
    ] = None,
    entry: options.Entry = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    debug_nans: Annotated[
        bool, Option("--debug-nans", help="Stop at the first op that makes a NaN. It is slow.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a model once, and summarize or save its outputs."""
    model = open_model(file, entry)
    feeds = given_feeds(model, inputs or [], shapes or [])
    if output:
        check_destination(output, array_files.SUFFIXES, files_read(model, feeds))
        if output.suffix.lower() == ".npy" and len(model.outputs) != 1:
            raise CommandError(
                f"an .npy file holds one array, and the model has"
                f" {counted(len(model.outputs), 'output')}; save to .npz or .safetensors"
            )

    executable = model.compile(device, precision=precision, debug_nans=debug_nans)
    with terminal.progress(f"Compiling and running {file.name}"):
        results = executable(*(feed.values for feed in feeds))
        arrays = {port.name: np.asarray(y) for port, y in zip(model.outputs, results, strict=True)}
    if output:
        array_files.write_arrays(output, arrays)

    ports = [Port(name, sw.ShapedType(y.shape, y.dtype)) for name, y in arrays.items()]
    summaries = {port: _summary(arrays[port.name], port.type.dtype) for port in ports}
    if as_json:
        records = [port.record() | summary for port, summary in summaries.items()]
        terminal.show_json({"device": executable.device, "outputs": records})
    else:
        headings = ["Output", "Type", "Min", "Mean", "Max", "Values"]
        rows = [_row(port, arrays[port.name].size, summaries[port]) for port in ports]
        terminal.show_table(headings, rows, figures=headings[2:5])


def _summary(array: NDArray[Any], dtype: sw.DType) -> dict[str, Any]:
    """The statistics are of the finite values, and for complex ones, of their magnitudes."""
    values = array.reshape(-1)
    if dtype.is_inexact:
        values = values.astype(np.complex128 if dtype.is_complex else np.float64)
    elif dtype.is_subbyte:
        values = values.astype(np.int8)
    finite, nans = values[np.isfinite(values)], int(np.isnan(values).sum())
    with np.errstate(over="ignore"):
        reals = np.abs(finite) if dtype.is_complex else finite
        statistics = {
            statistic.__name__: statistic(reals).item() if reals.size else None
            for statistic in (np.min, np.mean, np.max)
        }
    return statistics | {
        "nans": nans,
        "infinities": values.size - finite.size - nans,
        "first_values": values[:_VALUES_SHOWN].tolist(),
    }


def _row(port: Port, size: int, summary: dict[str, Any]) -> list[str]:
    values = [*map(_spelled, summary["first_values"]), *["..."] * (size > _VALUES_SHOWN)]
    kinds = {"nans": "NaN", "infinities": "infinite"}
    remarks = [f"({summary[key]:,} {word})" for key, word in kinds.items() if summary[key]]
    statistics = [_spelled(summary[key]) for key in ("min", "mean", "max")]
    return [port.name, port.spelled_type, *statistics, " ".join([*values, *remarks])]


def _spelled(number: complex | None) -> str:
    if number is None:
        return "-"
    return str(number) if isinstance(number, int) else f"{number:.4g}"
