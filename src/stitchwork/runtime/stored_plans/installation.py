"""A name for the package's own files, since an edited checkout keeps its version number."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from pathlib import Path

import numpy as np

_IMPORTED_AT = time.time_ns()


def present_installation() -> str | None:
    """None if a file has changed since the import, so that this process may run other code."""
    try:
        files = [
            (name, os.stat(os.path.join(folder, name)))
            for folder, _, names in os.walk(Path(__file__).parents[2])
            for name in names
            if name.endswith((".py", ".ll")) and not name.startswith(".")
        ]
    except OSError:
        return None
    if any(status.st_ctime_ns > _IMPORTED_AT for _, status in files):
        return None
    stamps = sorted((name, status.st_size, status.st_mtime_ns) for name, status in files)
    versions = sys.modules["stitchwork"].__version__, sys.version, np.__version__
    return hashlib.sha256(ascii((versions, stamps)).encode()).hexdigest()


loaded_installation = functools.cache(present_installation)
