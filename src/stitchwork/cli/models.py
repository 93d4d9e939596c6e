"""An ONNX file or a package's entry, behind one interface."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import stitchwork as sw
from stitchwork.cli import terminal
from stitchwork.cli.errors import CommandError, listed, reporting
from stitchwork.cli.formats import format_of
from stitchwork.graph.types import TensorType
from stitchwork.runtime.compiling import CompileOptions
from stitchwork.runtime.formats import Format


@dataclass(frozen=True)
class Port:
    """An input or an output. Its name is unique among the inputs, or among the outputs."""

    name: str
    type: sw.ShapedType

    def fits(self, shape: Sequence[int]) -> bool:
        declared = self.type.shape
        return declared is None or (
            len(declared) == len(shape)
            and all(n in (None, m) for n, m in zip(declared, shape, strict=True))
        )

    @property
    def spelled_type(self) -> str:
        return str(TensorType.of(self.type))

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.type.dtype.name, "shape": self.type.shape}

    def __str__(self) -> str:
        return f"{self.name!r} ({self.spelled_type})"


@dataclass(frozen=True)
class Model:
    """It is not compiled yet, so a mistake in the inputs is reported without that wait."""

    path: Path
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    _compile: Callable[..., sw.Executable]
    entry: str | None = None
    entries: Sequence[sw.PackageEntry] = ()

    @property
    def is_package(self) -> bool:
        return self.entry is not None

    def files(self) -> Iterator[Path]:
        """Its own, and those that hold its weights. It reads the model again to find these."""
        yield self.path
        if not self.is_package:
            from stitchwork.onnx.summary import Summary  # It needs the `onnx` extra.

            yield from filter(os.path.exists, Summary.of(self.path).data_files)

    def compile(self, device: str | None, **options: Unpack[CompileOptions]) -> sw.Executable:
        with terminal.progress(f"Compiling {self.path.name}"):
            return self._compile(device=device, **options)

    def checked(self) -> sw.Executable:
        """To look at or to save: the reference device optimizes nothing, and generates no code."""
        with terminal.progress(f"Checking {self.path.name}"):
            return self._compile(device="reference")


def open_model(path: Path, entry: str | None = None, *, variables: bool = False) -> Model:
    with reporting("cannot load", path):
        format = Format.UNKNOWN if path.suffix == ".mpsgraphpackage" else format_of(path)
        # The loader can tell what has happened to a file that was meant as a package.
        is_meant = format is Format.UNKNOWN and path.suffix in (".swpkg", ".mpsgraphpackage")
        if is_meant or format in (Format.PACKAGE, Format.SAFETENSORS):
            return _package_entry(path, entry)
        if format is not Format.ONNX:
            raise CommandError(format.instead_of("an ONNX model or a package"))
        if entry is not None:
            raise CommandError("it is an ONNX model, and only a package has entries")
    with terminal.progress(f"Reading {path.name}"):
        model = sw.from_onnx(path, variables=variables)
    inputs, outputs = (
        ports(role, [x.name for x in tensors], [sw.ShapedType(x.shape, x.dtype) for x in tensors])
        for role, tensors in (("input", model.inputs), ("output", model.outputs))
    )
    return Model(path, inputs, outputs, model.compile)


def ports(
    role: str, names: Sequence[str | None], types: Iterable[sw.ShapedType]
) -> tuple[Port, ...]:
    """One that has no name, or the name of an earlier one, is called after its position."""
    unique: list[str] = []
    for position, name in enumerate(names):
        if not name or name in unique:
            name = f"{role}_{position}"
            while name in names:
                name += "_"
        unique.append(name)
    return tuple(map(Port, unique, types))


def entry_ports(entry: sw.PackageEntry) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    inputs = ports("input", entry.input_names, entry.input_types)
    return inputs, ports("output", entry.output_names, entry.output_types)


def _package_entry(path: Path, name: str | None) -> Model:
    entries = sw.package_entries(path)
    matching = [entry for entry in entries if name in (None, entry.name)]
    if not matching:
        raise CommandError(f"it has no entry {name!r}, only {listed(x.name for x in entries)}")
    entry = matching[-1]
    load = partial(sw.load, path, name=entry.name)
    return Model(path, *entry_ports(entry), load, entry.name, entries)
