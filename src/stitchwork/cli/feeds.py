"""An array for each input, in its type and of its shape: given, or else made up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import stitchwork as sw
from stitchwork.cli import terminal
from stitchwork.cli.errors import CommandError
from stitchwork.cli.models import Model, Port
from stitchwork.cli.sources import Source, Stored, named_input, sources_of
from stitchwork.graph.values import as_values

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Feed:
    name: str
    values: NDArray[Any]
    source: Source | None
    """None for random values."""

    @property
    def port(self) -> Port:
        return Port(self.name, sw.ShapedType(self.values.shape, self.values.dtype))

    def record(self) -> dict[str, Any]:
        return self.port.record() | {"source": self.source and str(self.source)}


def given_feeds(model: Model, arguments: Sequence[str], shapes: Sequence[str]) -> list[Feed]:
    """Every input must be among the arguments."""
    sources = sources_of(model.inputs, arguments)
    if missing := [port for port in model.inputs if port not in sources]:
        raise CommandError(
            f"no values for {', '.join(map(str, missing))}; give each as NAME=FILE.npy, or all in"
            " an .npz or a safetensors file"
        )
    chosen = _chosen_shapes(model.inputs, shapes, sources)
    return [_given(port, sources[port], chosen[port]) for port in model.inputs]


def sample_feeds(
    model: Model, arguments: Sequence[str], shapes: Sequence[str], seed: int
) -> list[Feed]:
    """An input that is not among the arguments gets random values."""
    sources = sources_of(model.inputs, arguments)
    chosen = _chosen_shapes(model.inputs, shapes, sources)
    if unsized := [x for x in model.inputs if x not in sources and chosen[x] is None]:
        raise CommandError(
            f"no shape for {', '.join(map(str, unsized))}; give a file, or fix the dynamic extents"
            f" as in {_shape_option(unsized[0])}"
        )
    generators = np.random.default_rng(seed).spawn(len(model.inputs))
    return [
        _given(x, sources[x], chosen[x]) if x in sources else _random(x, chosen[x] or (), generator)
        for x, generator in zip(model.inputs, generators, strict=True)
    ]


def show_feeds(feeds: Sequence[Feed]) -> None:
    if feeds:
        rows = [(x.name, x.port.spelled_type, x.source or "random") for x in feeds]
        terminal.show_table(["Input", "Type", "Values"], rows)
        terminal.show("")


def files_read(model: Model, feeds: Sequence[Feed]) -> Iterator[Path]:
    yield from (x.source.path for x in feeds if isinstance(x.source, Stored))
    yield from model.files()


def _shape_option(port: Port) -> str:
    """An example of one that fits."""
    extents = (1 if n is None else n for n in port.type.shape or (1, 128))
    return f"--shape {port.name}={'x'.join(map(str, extents))}"


def _static_shape(port: Port) -> Shape | None:
    shape: Any = port.type.shape
    return None if shape is None or None in shape else shape


def _chosen_shapes(
    inputs: Sequence[Port], options: Sequence[str], sources: Mapping[Port, Source]
) -> dict[Port, Shape | None]:
    """A shape without a name is for each input that it fits, and that has none otherwise."""
    chosen = {port: _static_shape(port) for port in inputs}
    shaped = {port for port, source in sources.items() if not source.is_number}
    for option in sorted(options, key=lambda option: "=" not in option):
        name, is_named, text = option.rpartition("=")
        if not re.fullmatch(r"([0-9]+([x,][0-9]+)*)?", text, re.IGNORECASE):
            raise CommandError(f"--shape takes extents as in NAME=1x128, not {option!r}")
        shape = tuple(map(int, re.findall("[0-9]+", text)))
        candidates = [named_input(name, inputs)] if is_named else inputs
        fitting = [port for port in candidates if port.fits(shape)]
        if not fitting:
            raise CommandError(f"--shape {option} does not fit {', '.join(map(str, candidates))}")
        for port in fitting:
            if is_named or (chosen[port] is None and port not in shaped):
                chosen[port] = shape
    return chosen


def _random(port: Port, shape: Shape, generator: np.random.Generator) -> Feed:
    dtype = port.type.dtype
    sw.Graph().placeholder(shape, dtype)  # It refuses a rank or a size that no tensor can have.
    if dtype.is_complex:
        values = generator.standard_normal(shape) + 1j * generator.standard_normal(shape)
    elif dtype.is_float:
        values = generator.standard_normal(shape, np.float32)
    else:  # Both 0 and 1 are valid as a token, a mask or an index.
        values = generator.integers(0, 2, shape, np.uint8)
    return Feed(port.name, np.asarray(values).astype(dtype.numpy, copy=False), None)


def _given(port: Port, source: Source, shape: Shape | None) -> Feed:
    values = source.read()
    if source.is_number and shape is not None:
        values = np.broadcast_to(values, shape)
    try:
        if source.is_number and not port.fits(values.shape):
            raise CommandError(f"a number needs a shape to fill, as in {_shape_option(port)}")
        if not port.fits(values.shape):
            raise CommandError(f"its shape is {list(values.shape)}")
        if shape not in (None, values.shape):
            raise CommandError(f"its shape is {list(values.shape)}, and --shape gives another")
        return Feed(port.name, _converted(values, port.type.dtype), source)
    except CommandError as error:
        raise CommandError(f"input {port} cannot take {str(source)!r}: {error}") from None


def _converted(values: NDArray[Any], dtype: sw.DType) -> NDArray[Any]:
    """Floats may round. Any other change of a value is refused."""
    is_raw = values.dtype.type is np.void and values.dtype.names is None
    if is_raw and dtype.numpy.kind == "V" and values.itemsize == dtype.itemsize:
        values = values.view(dtype.numpy)  # NumPy saves bfloat16 as bytes of no type.
    try:
        converted = as_values(values, dtype)
    except sw.DTypeError:
        raise CommandError(f"it holds {values.dtype.name} values that are not {dtype}") from None
    if converted is not values and np.any(np.isfinite(values) & ~np.isfinite(converted)):
        raise CommandError(f"it holds {values.dtype.name} values that are too large for {dtype}")
    return np.asarray(converted, order="C")
