"""All that the command prints. Names and paths are anyone's text, so none is ever interpreted."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from stitchwork.graph.text import printable

_UNLIMITED_WIDTH = 1 << 16


def show(*lines: str) -> None:
    for line in lines:
        print(escaped(line), flush=True)


def show_error(message: str) -> None:
    parts = filter(None, map(str.strip, message.split("\n")))
    print(f"stitchwork: error: {escaped('; '.join(parts))}", file=sys.stderr)


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, figures: Container[str] = ()
) -> None:
    """The columns that are named in `figures` are aligned to the right."""
    columns = [Column(x, justify="right" if x in figures else "left") for x in headings]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*(Text(escaped(str(cell))) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH)  # Names and figures stay whole, to copy or to grep.
    with console.capture() as capture:
        console.print(table)
    print(*map(str.rstrip, capture.get().splitlines()), sep="\n", flush=True)


def show_fields(fields: Mapping[str, object]) -> None:
    show_table(["", ""], fields.items())


def show_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(_within_json(document), indent=2, allow_nan=False), flush=True)


@contextmanager
def progress(activity: str, *, is_timed: bool = False) -> Iterator[None]:
    """A spinner and a clock on standard error, if that is a terminal. They leave no trace.

    Work that is timed gets only the words, since the spinner's thread would take turns with it.
    """
    words, console = TextColumn("{task.description}", markup=False), Console(stderr=True)
    with Progress(
        *([words] if is_timed else [SpinnerColumn(), words, TimeElapsedColumn()]),
        console=console,
        auto_refresh=not is_timed,
        transient=True,
        disable=not (console.file.isatty() and console.is_interactive),
    ) as display:
        display.add_task(escaped(activity), total=None)
        yield


def escaped(text: str) -> str:
    """With escapes for control characters, and for those that the terminal's encoding lacks."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def _within_json(value: Any) -> Any:
    """JSON has neither NaN nor infinities, which become null, nor complex numbers."""
    match value:
        case Mapping():
            return {key: _within_json(item) for key, item in value.items()}
        case list() | tuple():
            return [_within_json(item) for item in value]
        case complex():
            return _within_json([value.real, value.imag])
        case float() if not math.isfinite(value):
            return None
    return value
