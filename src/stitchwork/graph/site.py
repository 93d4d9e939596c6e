"""The line of the user's program that made a node."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

_NOT_THE_USERS = os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__


class Site(NamedTuple):
    file: str
    line: int
    node: str = ""
    """In a model's file, which has no lines, the node's name."""

    @property
    def source(self) -> str:
        return "" if self.node else linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{repr(self.node) if self.node else self.line}"


_given: ContextVar[Site | None] = ContextVar("site", default=None)


@contextlib.contextmanager
def made_at(site: Site) -> Iterator[None]:
    """New nodes come from this place, whatever line is running."""
    token = _given.set(site)
    try:
        yield
    finally:
        _given.reset(token)


def user_site() -> Site:
    if given := _given.get():
        return given
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)
