"""The files that commands write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stitchwork.cli.errors import CommandError, reporting
from stitchwork.runtime.packages.replacing import replacing


def check_destination(path: Path, suffixes: Sequence[str], sources: Iterable[Path]) -> None:
    """Before any long work. The suffix keeps a model from being taken for an option's value."""
    with reporting("cannot write", path):
        if path.exists() and any(map(path.samefile, sources)):
            raise CommandError("the command reads that file")
        if path.suffix.lower() not in suffixes:
            raise CommandError(f"the name must end in {' or '.join(suffixes)}")
        if path.is_dir():
            raise CommandError("it is a folder")
        if not path.parent.is_dir():
            raise CommandError(f"there is no folder {str(path.parent)!r}")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A draft, which replaces the file only once it is whole."""
    with reporting("cannot write", path), replacing(path) as draft:
        yield draft
