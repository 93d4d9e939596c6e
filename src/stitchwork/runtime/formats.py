"""What a file is, by its first bytes, since a suffix can be missing or wrong."""

from __future__ import annotations

import enum
import re

HEAD_BYTES = 512
"""Enough to tell any format."""


class Format(enum.Enum):
    """A pattern and a description. The first that matches holds."""

    EMPTY = rb"\Z", "empty"
    NPY = rb"\x93NUMPY", "a NumPy .npy file"
    PYTORCH = rb"PK\x03\x04.{26}[ -~]*?/data\.pkl", "a PyTorch checkpoint"
    NPZ = rb"PK\x03\x04.{26}[ -~]*?\.npy", "a NumPy .npz archive"
    ZIP = rb"PK(\x03\x04|\x05\x06)", "a zip archive"
    PACKAGE = rb'.{4}\0{4}\{"__metadata__":\{"stitchwork":', "a Stitchwork package"
    SAFETENSORS = rb".{4}\0{4}\{", "a safetensors file"
    ORT = rb".{4}ORTM", "in ONNX Runtime's own .ort format"
    TFLITE = rb".{4}TFL3", "a TensorFlow Lite model"
    GGUF = rb"GGUF", "a GGUF model"
    HDF5 = rb"\x89HDF", "an HDF5 file"
    ONNX = rb"\x08[\x01-\x7f]", "an ONNX model"
    LFS = rb"version https://git-lfs", "a Git LFS pointer (fetch the file with `git lfs pull`)"
    HTML = rb"(?i)\s*<(!doctype html|html|\?xml)", "a web page (perhaps from a failed download)"
    GZIP = rb"\x1f\x8b", "compressed with gzip"
    PICKLE = rb"\x80[\x02-\x05]", "a Python pickle"
    UNKNOWN = rb"", "of an unknown format"

    def __init__(self, pattern: bytes, description: str) -> None:
        self.pattern, self.description = pattern, description

    @staticmethod
    def of(head: bytes) -> Format:
        head = head[:HEAD_BYTES]
        return next(format for format in Format if re.match(format.pattern, head, re.DOTALL))

    def instead_of(self, wanted: str) -> str:
        return f"it is {self.description}, not {wanted}"
