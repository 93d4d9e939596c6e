"""Machine code and plans on disk, keyed by all that went into them, and always safe to delete."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

_log = logging.getLogger("stitchwork")

_SHARDS = 64
SHARD_BYTES = 8 << 20
"""Each folder is trimmed on its own, so a write never lists the whole cache."""
MOST_BYTES = _SHARDS * SHARD_BYTES
_CHECKSUM_BYTES = 32
_OUR_NAME = re.compile(r"[0-9a-f]{64}(\w+\.partial)?")


def cache_directory() -> Path:
    return Path(os.environ.get("STITCHWORK_CACHE") or platformdirs.user_cache_dir("stitchwork"))


class Entry:
    """For what is made of `source`. `toolchain` names the compiler, its options and its target."""

    def __init__(self, source: str, toolchain: str) -> None:
        self._key = key = hashlib.sha256(f"{toolchain}\0{source}".encode()).digest()
        # Not a Path: that interns each name, and Python 3.12 never frees an interned string.
        self._path = os.path.join(cache_directory(), "code", f"{key[0] % _SHARDS:02x}", key.hex())

    def read(self) -> bytes | None:
        try:
            with open(self._path, "rb") as file:
                entry = file.read()
        except OSError:
            return None
        code = entry[_CHECKSUM_BYTES:]
        return code if entry[:_CHECKSUM_BYTES] == self._checksum(code) else None

    def write(self, code: bytes) -> None:
        """One that would fill its folder is left out, and pushes out nothing."""
        try:
            if _CHECKSUM_BYTES + len(code) <= SHARD_BYTES:
                _write(self._path, self._checksum(code) + code)
        except OSError as error:
            _log.info("compiled code was not cached: %s", error)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._key + code).digest()


def cached_code(source: str, toolchain: str, build: Callable[[], bytes]) -> bytes:
    entry = Entry(source, toolchain)
    if (code := entry.read()) is None:
        entry.write(code := build())
    return code


def cached_files() -> dict[str, int]:
    """With their sizes. The folder is the user's choice, and may hold other files too."""
    sizes: dict[str, int] = {}
    for folder in cache_directory().glob("code/[0-9a-f][0-9a-f]"):
        with suppress(OSError):  # What cannot be read is not in use.
            sizes |= {path: status.st_size for path, status in _ours_in(str(folder)).items()}
    return sizes


def clear() -> dict[str, int]:
    """Delete the cached files, and say which they were."""
    files = cached_files()
    for path in files:
        _delete(path)
    return files


def _write(path: str, entry: bytes) -> None:
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", name, folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(partial, path)
    finally:
        _delete(partial)
    _trim(folder)


def _trim(folder: str) -> None:
    files, total = _ours_in(folder), 0
    for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
        total += files[path].st_size
        if total > SHARD_BYTES:
            _delete(path)


def _ours_in(folder: str) -> dict[str, os.stat_result]:
    files = {}
    for name in filter(_OUR_NAME.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        with suppress(FileNotFoundError):  # Another process has renamed or trimmed it.
            files[path] = os.stat(path)
    return files


def _delete(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
