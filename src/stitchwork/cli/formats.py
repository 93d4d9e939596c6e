"""The format of a file that the command is given."""

from __future__ import annotations

import stat
from pathlib import Path

from stitchwork.cli.errors import CommandError
from stitchwork.runtime.formats import HEAD_BYTES, Format


def format_of(path: Path) -> Format:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise CommandError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    with path.open("rb") as file:
        return Format.of(file.read(HEAD_BYTES))
