"""Machine code on disk, keyed by everything that went into it. It is always safe to delete."""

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


def cached_code(source: str, toolchain: str, build: Callable[[], bytes]) -> bytes:
    """What `build` makes of `source`. `toolchain` names the compiler, its options and target."""
    key = hashlib.sha256(f"{toolchain}\0{source}".encode()).digest()
    path = cache_directory() / "code" / f"{key[0] % _SHARDS:02x}" / key.hex()
    code = _read(path, key)
    if code is None:
        code = build()
        try:
            _write(path, _checksum(key, code) + code)
        except OSError as error:
            _log.info("compiled code was not cached: %s", error)
    return code


def cached_files() -> dict[Path, int]:
    """With their sizes. The folder is the user's choice, and may hold other files too."""
    sizes = {}
    for path in cache_directory().glob("code/[0-9a-f][0-9a-f]/*"):
        if _OUR_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another process has trimmed it.
                sizes[path] = path.stat().st_size
    return sizes


def clear() -> dict[Path, int]:
    """Delete the cached files, and say which they were."""
    files = cached_files()
    for path in files:
        path.unlink(missing_ok=True)
    return files


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    code = entry[_CHECKSUM_BYTES:]
    return code if entry[:_CHECKSUM_BYTES] == _checksum(key, code) else None


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        dir=path.parent, prefix=path.name, suffix=".partial", delete=False
    ) as partial:
        partial.write(entry)
    os.replace(partial.name, path)
    entries = [(other.stat(), other) for other in path.parent.iterdir()]
    total = 0
    for status, other in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > SHARD_BYTES:
            other.unlink(missing_ok=True)
