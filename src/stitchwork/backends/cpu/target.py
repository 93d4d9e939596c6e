"""The processor that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass

import llvmlite.binding as llvm

from stitchwork.loops.dtypes import DType
from stitchwork.storage.threads import thread_count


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
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, thread_count())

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

    @property
    def fuses_multiply_add(self) -> bool:
        return not self.is_x86 or not {"+fma", "+avx512f"}.isdisjoint(self.features)

    @property
    def truncates_in_stores(self) -> bool:
        return "+avx512f" in self.features

    @property
    def pause(self) -> tuple[str, str]:
        """The declaration and the call of the hint that a thread is spinning."""
        name, type, value = (
            ("x86.sse2.pause", "", "") if self.is_x86 else ("aarch64.hint", "i32", "1")
        )
        return f"declare void @llvm.{name}({type})", f"call void @llvm.{name}({type} {value})"

    def lanes(self, dtype: DType = DType.float32) -> int:
        return self.vector_bytes // dtype.itemsize
