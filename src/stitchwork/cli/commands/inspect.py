"""`stitchwork inspect`"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import stitchwork as sw
from stitchwork.cli import options, terminal
from stitchwork.cli.contents import Contents
from stitchwork.cli.destinations import check_destination, writing
from stitchwork.cli.feeds import Feed, files_read, sample_feeds
from stitchwork.cli.models import Model, Port, entry_ports, open_model
from stitchwork.runtime.inspection.units import quantity


def inspect(
    file: options.ModelFile,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    seed: options.Seed = 0,
    kernels: Annotated[
        bool, Option("--kernels", help="Compile it, and list the kernels with the ops in each.")
    ] = False,
    svg: Annotated[
        Path | None,
        Option(
            "--svg",
            metavar="FILE",
            help="Draw the ops in an .svg file; with `--kernels`, the kernels.",
        ),
    ] = None,
    entry: options.Entry = None,
    device: options.Device = None,
    precision: options.Precision = "float32",
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, weights and ops, and a package's entries.

    Given inputs or their shapes, it works out the outputs' shapes. The device and the precision
    matter only to the kernels.
    """
    try:
        model = open_model(file, entry)
    except sw.OnnxError as error:
        _show_unimported(file, str(error), as_json)
        raise
    needs_feeds = inputs or shapes or kernels
    feeds = sample_feeds(model, inputs or [], shapes or [], seed) if needs_feeds else []
    if svg:
        check_destination(svg, [".svg"], files_read(model, feeds))

    executable = model.compile(device, precision=precision) if kernels else model.checked()
    with terminal.progress(f"Inspecting {file.name}"):
        model = _specialized(model, executable, feeds) if feeds else model
        explanation = executable.explain(*(feed.values for feed in feeds)) if kernels else None
        contents = Contents.of(executable)
        if svg:
            with writing(svg) as draft:
                draft.write_text((explanation or executable).svg(), "utf-8")

    if as_json:
        terminal.show_json(
            {
                "format": "package" if model.is_package else "onnx",
                "entries": [*map(_entry_record, model.entries)],
                "entry": model.entry,
                "inputs": [port.record() for port in model.inputs],
                "outputs": [port.record() for port in model.outputs],
                **asdict(contents),
                "explanation": explanation and explanation.to_json(),
            }
        )
        return
    _show_entries(model)
    _show_ports(model)
    _show_contents(contents)
    if explanation:
        terminal.show("", *str(explanation).split("\n"))


def _specialized(model: Model, executable: sw.Executable, feeds: Sequence[Feed]) -> Model:
    types = executable.output_types(*(feed.values for feed in feeds))
    outputs = tuple(Port(port.name, type) for port, type in zip(model.outputs, types, strict=True))
    return replace(model, inputs=tuple(feed.port for feed in feeds), outputs=outputs)


def _entry_record(entry: sw.PackageEntry) -> dict[str, Any]:
    inputs, outputs = ([port.record() for port in side] for side in entry_ports(entry))
    return {"name": entry.name, "release": entry.release, "inputs": inputs, "outputs": outputs}


def _show_entries(model: Model) -> None:
    rows = [
        (
            f"{entry.name} (shown)" if entry.name == model.entry else entry.name,
            entry.release,
            *(", ".join(port.name for port in side) for side in entry_ports(entry)),
        )
        for entry in model.entries
    ]
    if rows:
        terminal.show_table(["Entry", "Saved by", "Inputs", "Outputs"], rows)
        terminal.show("")


def _show_ports(model: Model) -> None:
    for heading, ports in (("Input", model.inputs), ("Output", model.outputs)):
        terminal.show_table([heading, "Type"], [(x.name, x.spelled_type) for x in ports])
        terminal.show("")


def _show_contents(contents: Contents) -> None:
    headings = ["Weights", "Tensors", "Elements", "Size"]
    kinds = {"constants": contents.constants, "variables": contents.variables}
    rows = [
        (kind, x.tensors, f"{x.elements:,}", quantity(x.bytes, "B")) for kind, x in kinds.items()
    ]
    terminal.show_table(headings, rows, figures=headings[1:])
    terminal.show("")
    _show_counts("Op", contents.ops)


def _show_counts(heading: str, counts: Mapping[str, int]) -> None:
    rows = [*counts.items(), ("in all", sum(counts.values()))]
    terminal.show_table([heading, "Count"], rows, figures=["Count"])


def _show_unimported(file: Path, problem: str, as_json: bool) -> None:
    """What the ONNX file itself says, if it can be read at all."""
    try:
        from stitchwork.onnx.summary import Summary

        summary = Summary.of(file)
    except (ModuleNotFoundError, sw.OnnxError):
        return
    sides = {"Input": summary.inputs, "Output": summary.outputs}
    if as_json:
        inputs, outputs = (
            [
                Port(name, type).record() if type else {"name": name, "dtype": None, "shape": None}
                for name, type in side.items()
            ]
            for side in sides.values()
        )
        details = {"onnx_operators": summary.operators, "problem": problem}
        terminal.show_json({"format": "onnx", "inputs": inputs, "outputs": outputs, **details})
        return
    for heading, side in sides.items():
        rows = [(x, Port(x, t).spelled_type if t else "unsupported") for x, t in side.items()]
        terminal.show_table([heading, "Type"], rows)
        terminal.show("")
    _show_counts("ONNX operator", summary.operators)
