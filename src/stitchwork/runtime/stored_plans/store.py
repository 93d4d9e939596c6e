"""A plan and its code, from the disk cache if any process has compiled the same program before."""

from __future__ import annotations

import functools
import hashlib
import io
import logging
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stitchwork.compiler.backend import Backend, Code
from stitchwork.compiler.origins import Origin
from stitchwork.compiler.plan import Plan
from stitchwork.compiler.program import Program
from stitchwork.loops.guards import Guards, record_guard, recording_guards
from stitchwork.runtime.binding import build
from stitchwork.runtime.stored_plans.fingerprint import OF_THIS_PROCESS, Fingerprint, UnnamedError
from stitchwork.storage.disk_cache import Entry

_log = logging.getLogger("stitchwork")


class Compiled(NamedTuple):
    plan: Plan
    codes: list[Code]


def compiled(
    program: Program, backend: Backend, planner: Callable[[Program, Backend], Plan]
) -> Compiled:
    def compile_now() -> Compiled:
        plan = planner(program, backend)
        return Compiled(plan, build(plan.steps, backend))

    if backend.toolchain is None:
        return compile_now()
    try:
        fingerprint = Fingerprint(program)
    except UnnamedError as error:
        _log.debug("the plan cannot be cached, because of its %s", error)
        return compile_now()
    given = [*fingerprint.numbers, backend, backend.device]
    toolchain = f"{planner.__name__} {backend.toolchain} {backend.options} {_installation()}"
    entry = Entry(fingerprint.digest, toolchain)

    result: Compiled
    if (stored := entry.read()) is not None:
        result, guards = _Reader(stored, given).load()
    else:
        with recording_guards() as guards:
            result = compile_now()
        _write(entry, result, guards, given)
    for (size, relation), outcome in guards.items():
        record_guard(size, relation, outcome)
    return result


def _write(entry: Entry, result: Compiled, guards: Guards, given: list[Any]) -> None:
    try:
        _Writer(file := io.BytesIO(), given).dump((result, guards))
    except (UnnamedError, RecursionError) as error:
        _log.debug("the plan cannot be cached: %r", error)
    else:
        entry.write(file.getvalue())


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, given: list[Any]) -> None:
        super().__init__(file)
        self._numbers = {x: number for number, x in enumerate(given)}
        self._kinds = (*OF_THIS_PROCESS, *map(type, given[-2:]))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Origin):
            return Origin, (value.plain, value.ops)
        if not isinstance(value, self._kinds):
            return NotImplemented
        if value not in self._numbers:
            raise UnnamedError(type(value).__name__)
        return _given, (self._numbers[value],)


def _given(number: int) -> Any:
    """Stands for the reader's own list."""


class _Reader(pickle.Unpickler):
    """An entry is trusted as the machine code beside it is: both have matched their checksums."""

    def __init__(self, stored: bytes, given: list[Any]) -> None:
        super().__init__(io.BytesIO(stored))
        self._given = given

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._given.__getitem__ if found is _given else found


@functools.cache
def _installation() -> str:
    """Changes with any file of the package, since an edited checkout keeps its version number."""
    package = sys.modules["stitchwork"]
    stamps = [
        (name, (status := os.stat(os.path.join(folder, name))).st_size, status.st_mtime_ns)
        for folder, _, names in os.walk(Path(__file__).parents[2])
        if not folder.endswith("__pycache__")
        for name in names
    ]
    versions = package.__version__, sys.version, np.__version__
    return hashlib.sha256(ascii((versions, sorted(stamps))).encode()).hexdigest()
