"""The failures that the command itself finds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stitchwork.errors import StitchworkError


class CommandError(StitchworkError):
    """The arguments, or the files that they name, do not let the command go on."""


@contextmanager
def reporting(failure: str, path: Path) -> Iterator[None]:
    """For a block whose errors give only a reason. They leave it naming the file."""
    try:
        yield
    except (CommandError, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CommandError(f"{failure} {str(path)!r}: {reason}") from error


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, which has to stay short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest or "none"
