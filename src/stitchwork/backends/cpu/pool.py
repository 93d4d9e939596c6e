"""The native threads that run plans. Their code is in pool.ll."""

from __future__ import annotations

import ctypes
import os
import threading
from array import array
from importlib.resources import files
from string import Template

from stitchwork.backends.cpu.affinity import Seating
from stitchwork.backends.cpu.jit import Compiler, Library
from stitchwork.backends.cpu.target import Target
from stitchwork.storage.interruption import stop_if_asked

_LINE = 128
_THREADS, _MUTEX, _CONDITION, _QUEUES = 2, 5, 6, 7
"""Lines of `%Pool`."""
_SPINS = 30_000
"""About a millisecond: enough to bridge the gap between two calls from Python."""
_WORK_BETWEEN_YIELDS = 100_000_000
"""Some hundredths of a second."""

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p


def pool_source(target: Target) -> str:
    declaration, call = target.pause
    source = Template(files(__package__).joinpath("pool.ll").read_text())
    return source.substitute(declare_pause=declaration, pause=call)


class Pool:
    """It lasts as long as the process. Its workers start when a step is first worth sharing."""

    _state: int
    """The address of the `%Pool`, or 0 while this process has no workers."""

    def __init__(self, compiler: Compiler) -> None:
        self.threads = compiler.target.threads
        self._library = Library(compiler, [compiler.object_code(pool_source(compiler.target))])
        # Workers may still be spinning in this code while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._library))
        signature = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 3, ctypes.c_char_p, ctypes.c_int64)
        self._run = signature(self._library.address("run"))
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)

    def run(self, row: int, addresses: bytes, pool: int = 0) -> None:
        """Native code, without the GIL. With no `pool`, the caller does all of it."""
        # Python handles Ctrl-C whenever a loop comes back here.
        while row := self._run(pool, row, addresses, _WORK_BETWEEN_YIELDS):
            stop_if_asked()

    def share(self, table: int, addresses: bytes, may_spin: bool) -> None:
        """Tasks give the same bits whoever does them."""
        # A caller that finds the workers busy does its own work and does not wait for them.
        if not self._in_use.acquire(blocking=False):
            self.run(table, addresses)
            return
        try:
            self._state = self._state or self._start_workers()
            self._seating.avoid_caller()
            self._patience.value = _SPINS if may_spin else 0
            self.run(table, addresses, self._state)
        finally:
            self._in_use.release()

    def _forget_workers(self) -> None:
        self._in_use = threading.Lock()
        self._state = 0

    def _start_workers(self) -> int:
        memory: int = _libc.calloc(_QUEUES + 2 * self.threads + 1, _LINE)
        state = memory + -memory % _LINE

        def line(number: int) -> ctypes.c_void_p:
            return ctypes.c_void_p(state + number * _LINE)

        ctypes.c_int64.from_address(state + _THREADS * _LINE).value = self.threads
        self._patience = ctypes.c_int64.from_address(state + _THREADS * _LINE + 8)
        _libc.pthread_mutex_init(line(_MUTEX), None)
        _libc.pthread_cond_init(line(_CONDITION), None)
        serve = ctypes.c_void_p(self._library.address("serve"))
        self._seating = Seating()
        for number in range(1, self.threads):
            identity = line(_QUEUES + self.threads + number)
            ctypes.memmove(identity, array("Q", [state, number]).tobytes(), 16)
            # If a thread cannot be had, the others empty its queue.
            if not _libc.pthread_create(
                ctypes.byref(worker := ctypes.c_void_p()), None, serve, identity
            ):
                self._seating.workers.append(worker)
        return state
