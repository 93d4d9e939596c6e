"""Works out from the command line where each input's values come from."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stitchwork.cli.array_files import names_in, read_array
from stitchwork.cli.errors import CommandError, listed
from stitchwork.cli.models import Port


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    path: Path
    name: str | None = None
    is_number = False

    def read(self) -> NDArray[Any]:
        return read_array(self.path, self.name)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Written:
    """A number or a list of numbers, as JSON or Python spells it."""

    text: str

    @property
    def is_number(self) -> bool:
        return not self.text.startswith("[")

    def read(self) -> NDArray[Any]:
        try:
            return np.array(ast.literal_eval(self.text.title()))  # JSON's "true" becomes "True".
        except (SyntaxError, TypeError, ValueError):
            raise CommandError(f"{self.text!r} is no file, and no list of numbers") from None

    def __str__(self) -> str:
        return self.text


Source: TypeAlias = Stored | Written

_LOOKS_WRITTEN = re.compile(r"\[|([-+]?[0-9.]+(e[-+]?[0-9]+)?|true|false)$", re.IGNORECASE)


def sources_of(inputs: Sequence[Port], arguments: Sequence[str]) -> dict[Port, Source]:
    """Arrays without a name go, in order, to the inputs that no name has claimed."""
    given = [pair for argument in arguments for pair in _parsed(argument, inputs)]
    sources: dict[Port, Source] = {}
    for port, source in given:
        if port in sources:
            both = listed([str(sources[port]), str(source)])
            raise CommandError(f"input {port} is given twice: {both}")
        if port is not None:
            sources[port] = source
    unclaimed = (port for port in inputs if port not in sources)
    for source in (source for port, source in given if port is None):
        if (port := next(unclaimed, None)) is None:
            raise CommandError(f"no input is left for {str(source)!r}; {_known(inputs)}")
        sources[port] = source
    return sources


def named_input(name: str, inputs: Sequence[Port]) -> Port:
    for port in inputs:
        if port.name == name:
            return port
    raise CommandError(f"there is no input {name!r}; {_known(inputs)}")


def _parsed(argument: str, inputs: Sequence[Port]) -> Iterator[tuple[Port | None, Source]]:
    # Both a name and a path may hold "=", so only the model can tell where one ends.
    names = [port.name for port in inputs if argument.startswith(f"{port.name}=")]
    if names or ("=" in argument and not os.path.exists(argument)):
        port = named_input(max(names, key=len, default=argument.partition("=")[0]), inputs)
        yield port, _source_for(port, argument.removeprefix(f"{port.name}="))
    else:
        yield from _contents(Path(argument), inputs)


def _source_for(port: Port, text: str) -> Source:
    if not text:
        raise CommandError(f"a file or a number must follow {port.name + '='!r}")
    if _LOOKS_WRITTEN.match(text) and not os.path.exists(text):
        return Written(text)
    path = Path(os.path.expanduser(text))  # Not every shell expands a tilde after "=".
    names = names_in(path)
    if names is None:
        return Stored(path)
    if port.name not in names and len(names) != 1:
        raise CommandError(f"{text!r} has no array {port.name!r}; it has {listed(names)}")
    return Stored(path, port.name if port.name in names else names[0])


def _contents(path: Path, inputs: Sequence[Port]) -> list[tuple[Port | None, Source]]:
    names = names_in(path)
    if names is None:
        return [(None, Stored(path))]
    if named := [port for port in inputs if port.name in names]:
        return [(port, Stored(path, port.name)) for port in named]
    if names and names == [f"arr_{n}" for n in range(len(names))]:  # `np.savez` made these up.
        return [(None, Stored(path, name)) for name in names]
    raise CommandError(
        f"no array in {str(path)!r} has an input's name; it has {listed(names)}; {_known(inputs)}"
    )


def _known(inputs: Sequence[Port]) -> str:
    return f"the model takes {listed(port.name for port in inputs)}"
