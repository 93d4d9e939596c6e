"""Which processors the workers may run on."""

from __future__ import annotations

import ctypes
import os
import sys

_libc = ctypes.PyDLL(None)  # These calls are too short to be worth releasing the GIL.


class Seating:
    """The processors that the caller may use, except the one it is on, are dealt to the workers.

    In a virtual machine, Linux often wakes a worker on its waker's processor, and can leave the two
    there for a tenth of a second while another stands idle.
    """

    def __init__(self) -> None:
        self.workers: list[ctypes.c_void_p] = []
        self._avoided = -1

    def avoid_caller(self) -> None:
        if sys.platform != "linux" or (processor := _libc.sched_getcpu()) == self._avoided:
            return
        self._avoided = processor
        others = sorted(os.sched_getaffinity(0) - {processor})
        for number, worker in enumerate(self.workers if others else ()):
            mask = sum(1 << other for other in others[number % len(others) :: len(self.workers)])
            nbytes = 8 * (others[-1] // 64 + 1)
            _libc.pthread_setaffinity_np(
                worker, ctypes.c_size_t(nbytes), mask.to_bytes(nbytes, "little")
            )
