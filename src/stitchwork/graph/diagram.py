"""Boxes, frames and arrows, which Graphviz lays out as SVG."""

from __future__ import annotations

import enum
import functools
import html
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from stitchwork.errors import GraphError, StitchworkError
from stitchwork.graph.text import printable
from stitchwork.storage.locks import new_lock

_SYSTEM_PACKAGES = "libglib2.0-0, libxext6 and libxrender1"
_MOST_BOXES = 3000
_MOST_BOXES_IN_A_NOTEBOOK = 400
"""A notebook draws whatever a cell ends with, so that must be quick."""
_LONGEST_ARROW = 12
"""In rows. The time for a layout grows steeply with the rows that arrows cross."""
_MOST_LINES = 12
_LONGEST_LINE = 72
_silencing = new_lock()


class Tint(enum.Enum):
    SOURCE = "#eeeeee"
    PLAIN = "#dbe9f6"
    CLAIMED = "#fde3c3"
    CONTROL = "#e6ddf2"
    RESULT = "#d9efd7"


@dataclass(frozen=True, eq=False)
class Frame:
    title: str
    outer: Frame | None


@dataclass(frozen=True)
class _Box:
    number: int
    lines: Sequence[str]
    tint: Tint
    sources: Sequence[int]
    frame: Frame | None


class Diagram:
    def __init__(self) -> None:
        self._boxes: list[_Box] = []

    def __len__(self) -> int:
        return len(self._boxes)

    def add(
        self, lines: Sequence[str], tint: Tint, sources: Iterable[int], frame: Frame | None = None
    ) -> int:
        """A box with arrows from earlier ones. Its first line is its title. Gives its number."""
        number = len(self._boxes)
        self._boxes.append(_Box(number, lines, tint, list(dict.fromkeys(sources)), frame))
        return number

    def svg(self, max_boxes: int) -> str:
        """If there are too many boxes, one stands for those in the middle."""
        if isinstance(max_boxes, bool) or not isinstance(max_boxes, int) or max_boxes < 3:
            raise GraphError(f"max_boxes must be an integer of at least 3, not {max_boxes!r}")
        _load_fonts()
        document = _laid_out("\n".join(_dot(_abridged(self._boxes, max_boxes))))
        return document[document.index("<svg") :]


class Drawable:
    """What has a drawing, which a notebook shows."""

    __slots__ = ()

    def svg(self, *, max_boxes: int = _MOST_BOXES) -> str:
        """A drawing of its ops or, for an explanation, its steps. A long one loses its middle."""
        return self._diagram().svg(max_boxes)

    def _repr_svg_(self) -> str | None:
        diagram = self._diagram()
        return diagram.svg(_MOST_BOXES_IN_A_NOTEBOOK) if len(diagram) else None

    def _diagram(self) -> Diagram:
        raise NotImplementedError


def _laid_out(dot: str) -> str:
    import pygraphviz  # It is slow to load.

    return str(pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode())


@functools.cache
def _load_fonts() -> None:
    """The Fontconfig in pygraphviz's wheel warns of the system's newer settings, as it starts."""
    try:
        import pygraphviz  # noqa: F401  Before anything is silenced.
    except ImportError as error:
        raise StitchworkError(
            f"drawing needs pygraphviz and the system's {_SYSTEM_PACKAGES}: {error}"
        ) from None

    with _silencing, ExitStack() as stack, open(os.devnull, "wb") as nowhere:
        with suppress(OSError):  # There may be no standard error.
            stack.callback(os.close, original := os.dup(2))
            stack.callback(os.dup2, original, 2)
            os.dup2(nowhere.fileno(), 2)
        _laid_out("digraph { text }")


def _abridged(boxes: Sequence[_Box], most: int) -> Sequence[_Box]:
    if len(boxes) <= most:
        return boxes
    start, stop = most // 2, len(boxes) - (most - 1) // 2
    lines = [f"{stop - start:,} boxes are left out", f"svg(max_boxes={len(boxes)}) draws them all"]
    sources = {k for box in boxes[start:stop] for k in box.sources if k < start}
    later = (
        _Box(
            box.number,
            box.lines,
            box.tint,
            list(dict.fromkeys(start if start <= k < stop else k for k in box.sources)),
            box.frame,
        )
        for box in boxes[stop:]
    )
    return [*boxes[:start], _Box(start, lines, Tint.SOURCE, sorted(sources), None), *later]


def _dot(boxes: Sequence[_Box]) -> Iterator[str]:
    """A long arrow is cut: it starts at a label that gives the number of its source."""
    by_number, rows = {box.number: box for box in boxes}, _rows(boxes)
    contents: dict[Hashable, list[str]] = defaultdict(list)
    arrows, cited = [], set()
    for box in boxes:
        distant = [k for k in box.sources if rows[box.number] - rows[k] > _LONGEST_ARROW]
        arrows += [f"{k} -> {box.number}" for k in box.sources if k not in distant]
        if distant:
            cited.update(distant)
            label = _label([f"#{k} {by_number[k].lines[0]}" for k in distant], has_title=False)
            contents[box.frame].append(f"from{box.number} [label={label} shape=plain style=solid]")
            arrows.append(f"from{box.number} -> {box.number} [style=dashed]")
    for box in boxes:
        title = f"#{box.number} " * (box.number in cited) + box.lines[0]
        label = _label([title, *box.lines[1:]])
        contents[box.frame].append(f'{box.number} [label={label} fillcolor="{box.tint.value}"]')

    inner: dict[Frame | None, dict[Frame, None]] = defaultdict(dict)
    for box in boxes:
        frame = box.frame
        while frame is not None:
            inner[frame.outer][frame], frame = None, frame.outer

    def framed(frame: Frame | None, path: str) -> Iterator[str]:
        yield from contents[frame]
        for number, part in enumerate(inner[frame]):
            yield f"subgraph cluster{path}_{number} {{ label={_label([part.title])}"
            yield from framed(part, f"{path}_{number}")
            yield "}"

    yield "digraph stitchwork {"
    font = 'fontname="Helvetica" fontsize=10 color="#777777"'
    yield f"graph [{font} style=rounded labeljust=l ranksep=0.3 nslimit=4 mclimit=0.5]"
    yield f'node [{font} shape=box style="rounded,filled" height=0.3]'
    yield 'edge [color="#777777" arrowsize=0.6]'
    yield from framed(None, "")
    yield from arrows
    yield "}"


def _rows(boxes: Sequence[_Box]) -> dict[int, int]:
    """Roughly where a layout puts each box: below its sources, and close above its first reader."""
    rows: dict[int, int] = {}
    readers: dict[int, list[int]] = defaultdict(list)
    for box in boxes:
        rows[box.number] = 1 + max((rows[k] for k in box.sources), default=0)
        for source in box.sources:
            readers[source].append(box.number)
    for box in reversed(boxes):
        if not box.sources and readers[box.number]:
            rows[box.number] = min(rows[k] for k in readers[box.number]) - 1
    return rows


def _label(lines: Sequence[str], has_title: bool = True) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]
    texts = [_escaped(line) for line in lines]
    if has_title:
        texts[0] = f"<b>{texts[0]}</b>"
    return f"<{'<br/>'.join(texts)}>"


def _escaped(line: str) -> str:
    text = printable(line)
    if len(text) > _LONGEST_LINE:
        text = f"{text[: _LONGEST_LINE // 2 - 1]}…{text[-_LONGEST_LINE // 2 :]}"
    # Graphviz reads sequences such as \N even in markup.
    return html.escape(text).replace("\\", "\\\\")
