"""Tells what a file is from its first bytes, since a suffix can be missing or wrong."""

from __future__ import annotations

import enum
import re
import stat
from pathlib import Path

from stitchwork.cli.errors import CommandError


class Format(enum.Enum):
    """A pattern and a description. The first that matches holds."""

    EMPTY = rb"\Z", "empty"
    NPY = rb"\x93NUMPY", "a NumPy .npy file"
    PYTORCH = rb"PK\x03\x04.{26}[ -~]*?/data\.pkl", "a PyTorch checkpoint"
    ZIP = rb"PK(\x03\x04|\x05\x06)", "an .npz or another zip archive"
    PACKAGE = rb'.{4}\0{4}\{"__metadata__":\{"stitchwork":', "a Stitchwork package"
    SAFETENSORS = rb".{4}\0{4}\{", "a safetensors file"
    ONNX = rb"\x08[\x01-\x7f]", "an ONNX model"
    LFS = rb"version https://git-lfs", "a Git LFS pointer (fetch the file with `git lfs pull`)"
    HTML = rb"(?i)\s*<(!doctype html|html)", "a web page (perhaps from a failed download)"
    GZIP = rb"\x1f\x8b", "compressed with gzip"
    PICKLE = rb"\x80[\x02-\x05]", "a Python pickle"
    UNKNOWN = rb"", "of an unknown format"

    def __init__(self, pattern: bytes, description: str) -> None:
        self.pattern, self.description = re.compile(pattern, re.DOTALL), description

    def instead_of(self, wanted: str) -> CommandError:
        return CommandError(f"it is {self.description}, not {wanted}")


def format_of(path: Path) -> Format:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise CommandError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    with path.open("rb") as file:
        head = file.read(512)
    return next(format for format in Format if format.pattern.match(head))
