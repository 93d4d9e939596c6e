"""How many threads to use, and work that releases the GIL, side by side."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from stitchwork.errors import DeviceError
from stitchwork.storage.interruption import holding_ctrl_c
from stitchwork.storage.neighbours import NEIGHBOURS

Item = TypeVar("Item")
Result = TypeVar("Result")


def allowed_processors() -> set[int]:
    """Empty where the system does not tell."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def thread_count() -> int:
    """`STITCHWORK_THREADS`, else what the affinity mask and this rank's share of a quota allow."""
    if setting := os.environ.get("STITCHWORK_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
            raise DeviceError(f"STITCHWORK_THREADS must be from 1 to 1024, not {setting!r}")
        return int(setting)
    ranks = NEIGHBOURS.count
    count = len(allowed_processors()) or (os.cpu_count() or 1) // ranks
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # Either version of control groups may be absent, or say that there is no quota.
        with suppress(OSError, ValueError):
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
            quota, period = map(int, words)
            if quota > 0:
                count = min(count, math.ceil(quota / period) // ranks)
                break
    return count or 1


def map_in_pool(
    pool: Executor, function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    futures = []
    try:
        # Ctrl-C in `submit` can leave a lock held, or a thread that the exit waits for in vain.
        # A pool takes no work once the main thread has ended; then this thread does the rest.
        with holding_ctrl_c(), suppress(RuntimeError):
            for item in items:
                futures.append(pool.submit(function, item))
        return [*(future.result() for future in futures), *map(function, items[len(futures) :])]
    finally:
        for future in futures:
            future.cancel()
