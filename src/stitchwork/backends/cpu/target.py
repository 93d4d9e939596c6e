"""The processor that code is generated for."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from stitchwork.errors import DeviceError
from stitchwork.loops.dtypes import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: tuple[str, ...]
    """As LLVM spells them: "+avx2", "-avx512f"."""
    threads: int

    @staticmethod
    def host() -> Target:
        features = tuple(llvm.get_host_cpu_features().flatten().split(","))
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, _threads())

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "+f16c" in self.features

    def lanes(self, dtype: DType = DType.float32) -> int:
        return self.vector_bytes // dtype.itemsize


def _threads() -> int:
    """`STITCHWORK_THREADS`, else as many as the affinity mask and the CPU quota allow."""
    if setting := os.environ.get("STITCHWORK_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
            raise DeviceError(f"STITCHWORK_THREADS must be from 1 to 1024, not {setting!r}")
        return int(setting)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        # Either version of control groups may be absent, or say that there is no quota.
        with suppress(OSError, ValueError):
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
            quota, period = map(int, words)
            if quota > 0:
                return min(count or 1, math.ceil(quota / period))
    return count or 1
