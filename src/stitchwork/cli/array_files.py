"""Reads and writes .npy, .npz and safetensors files. No pickle is ever loaded."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from stitchwork.cli.destinations import writing
from stitchwork.cli.errors import CommandError, reporting
from stitchwork.cli.formats import format_of
from stitchwork.runtime.formats import Format

SUFFIXES = ".npz", ".npy", ".safetensors"

_ARCHIVES = Format.NPZ, Format.ZIP
"""An .npz file need not begin with an array."""
_DAMAGE = (
    EOFError,
    RuntimeError,  # From `zipfile`, for flags that it does not support.
    SafetensorError,
    SyntaxError,
    TokenError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_NOT_IN_SAFETENSORS = {
    **dict.fromkeys(("complex32", "bcomplex32"), "complex64"),
    **dict.fromkeys(("int2", "int4"), "int8"),
    **dict.fromkeys(("uint2", "uint4"), "uint8"),
}
"""Types that a format cannot name, each with one that holds all its values."""
_NOT_IN_NUMPY = {**_NOT_IN_SAFETENSORS, "bfloat16": "float32"}


def names_in(path: Path) -> list[str] | None:
    """Those of an archive's arrays. An .npy file holds one array, which has none."""
    with _reading(path) as format:
        if format is Format.NPY:
            return None
        if format in _ARCHIVES:
            with zipfile.ZipFile(path) as archive:
                return [x.removesuffix(".npy") for x in archive.namelist() if x.endswith(".npy")]
        with safe_open(path, "numpy") as tensors:
            return list(tensors.keys())


def read_array(path: Path, name: str | None) -> NDArray[Any]:
    with _reading(path) as format:
        if format is Format.NPY:
            with path.open("rb") as file:
                return _read_npy(file)
        if format in _ARCHIVES:
            with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
                return _read_npy(member)
        return _read_safetensor(path, str(name))


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """In the format that the suffix names. For .npy there must be one array."""
    suffix = path.suffix.lower()
    wider = _NOT_IN_SAFETENSORS if suffix == ".safetensors" else _NOT_IN_NUMPY
    stored = {name: np.asarray(x, wider.get(x.dtype.name), "C") for name, x in arrays.items()}
    with writing(path) as draft:
        if suffix == ".safetensors":
            _write_safetensors(draft, stored)
        elif suffix == ".npz":
            _write_npz(draft, stored)
        else:
            (only,) = stored.values()
            with draft.open("wb") as file:
                np.save(file, only)


@contextmanager
def _reading(path: Path) -> Iterator[Format]:
    with reporting("cannot read", path):
        format = format_of(path)
        if format not in (Format.NPY, *_ARCHIVES, Format.SAFETENSORS):
            raise CommandError(format.instead_of("an .npy, .npz or safetensors file"))
        try:
            yield format
        except _DAMAGE as error:
            raise CommandError(f"it is truncated or damaged ({error})") from error


def _read_npy(file: IO[bytes]) -> NDArray[Any]:
    try:
        values = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "Object arrays" not in str(error):
            raise
        raise CommandError(
            "it holds pickled Python objects, which are never loaded; save an array of numbers"
        ) from error
    if file.read(1):
        raise CommandError("it goes on after its array: it holds several, or was copied as text")
    return values


def _read_safetensor(path: Path, name: str) -> NDArray[Any]:
    import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".

    with safe_open(path, "numpy") as tensors:
        try:
            values: NDArray[Any] = tensors.get_tensor(name)
        except (AttributeError, TypeError) as error:
            dtype = tensors.get_slice(name).get_dtype()
            raise CommandError(f"{name!r} is of type {dtype}, which Stitchwork lacks") from error
    return values


def _write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    # `np.savez` would take an array named "file" or "allow_pickle" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def _write_safetensors(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    for name, values in arrays.items():
        if values.dtype == np.complex128 or name == "__metadata__":
            raise CommandError(f"safetensors cannot hold {name!r} ({values.dtype}); use .npz")
    try:
        safetensors.numpy.save_file(arrays, path)
    except SafetensorError as error:
        raise CommandError(str(error)) from error
