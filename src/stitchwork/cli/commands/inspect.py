"""`stitchwork inspect`"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import stitchwork as sw
from stitchwork.cli import options, terminal, units
from stitchwork.cli.contents import Contents
from stitchwork.cli.feeds import Feed, sample_feeds
from stitchwork.cli.models import Model, Port, entry_ports, open_model


def inspect(
    file: options.ModelFile,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    entry: options.Entry = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, weights and ops, and a package's entries.

    Given inputs or their shapes, it works out the outputs' shapes.
    """
    model = open_model(file, entry)
    feeds = sample_feeds(model, inputs or [], shapes or [], seed=0) if inputs or shapes else None
    executable = model.checked()
    if feeds is not None:
        model = _specialized(model, executable, feeds)
    contents = Contents.of(executable)

    if as_json:
        terminal.show_json(
            {
                "format": "package" if model.entries else "onnx",
                "entries": [*map(_entry_record, model.entries)],
                "entry": model.entry,
                "inputs": [port.record() for port in model.inputs],
                "outputs": [port.record() for port in model.outputs],
                **asdict(contents),
            }
        )
    else:
        _show_entries(model)
        _show_ports(model)
        _show_contents(contents)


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
    rows = [(kind, x.tensors, f"{x.elements:,}", units.size(x.bytes)) for kind, x in kinds.items()]
    terminal.show_table(headings, rows, figures=headings[1:])
    terminal.show("")
    counts = [*contents.ops.items(), ("in all", sum(contents.ops.values()))]
    terminal.show_table(["Op", "Count"], counts, figures=["Count"])
