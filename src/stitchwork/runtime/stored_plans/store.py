"""A plan and its code, from the disk cache if any process has compiled the same program before."""

from __future__ import annotations

import io
import logging
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from stitchwork.compiler.backend import Backend, Code
from stitchwork.compiler.origins import Origin
from stitchwork.compiler.plan import Plan
from stitchwork.compiler.program import Program
from stitchwork.loops.guards import Guards, record_guard, recording_guards
from stitchwork.runtime.binding import build
from stitchwork.runtime.stored_plans.fingerprint import OF_THIS_PROCESS, Fingerprint, UnnamedError
from stitchwork.runtime.stored_plans.installation import loaded_installation, present_installation
from stitchwork.storage.disk_cache import Entry

_log = logging.getLogger("stitchwork")


class Compiled(NamedTuple):
    plan: Plan
    codes: list[Code]


class _Given:
    """What each process has of its own, and a stored plan knows only by number."""

    def __init__(self, of_program: list[Any], backend: Backend) -> None:
        self.values = [*of_program, backend, backend.device]
        self.kinds = (*OF_THIS_PROCESS, type(backend), type(backend.device))


def compiled(
    program: Program, backend: Backend, planner: Callable[[Program, Backend], Plan]
) -> Compiled:
    def compile_now() -> Compiled:
        plan = planner(program, backend)
        return Compiled(plan, build(plan.steps, backend))

    if backend.toolchain is None or (installation := loaded_installation()) is None:
        return compile_now()
    try:
        fingerprint = Fingerprint(program)
    except UnnamedError as error:
        _log.debug("the plan cannot be cached, because of its %s", error)
        return compile_now()
    given = _Given([*fingerprint.numbers], backend)
    toolchain = f"{planner.__name__} {backend.toolchain} {backend.options} {installation}"
    entry = Entry(fingerprint.digest, toolchain)

    result: Compiled
    if (stored := entry.read()) is not None:
        result, guards = _Reader(stored, given).load()
    else:
        with recording_guards() as guards:
            result = compile_now()
        if present_installation() == installation:  # Some modules are loaded only when needed.
            _write(entry, result, guards, given)
    for (size, relation), outcome in guards.items():
        record_guard(size, relation, outcome)
    return result


def _write(entry: Entry, result: Compiled, guards: Guards, given: _Given) -> None:
    try:
        _Writer(file := io.BytesIO(), given).dump((result, guards))
    except (UnnamedError, RecursionError) as error:
        _log.debug("the plan cannot be cached: %r", error)
    else:
        entry.write(file.getvalue())


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, given: _Given) -> None:
        super().__init__(file)
        self._numbers = {x: number for number, x in enumerate(given.values)}
        self._kinds = given.kinds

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

    def __init__(self, stored: bytes, given: _Given) -> None:
        super().__init__(io.BytesIO(stored))
        self._given = given.values

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._given.__getitem__ if found is _given else found
