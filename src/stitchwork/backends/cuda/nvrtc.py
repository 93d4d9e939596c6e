"""From CUDA C++ to machine code. This needs no GPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions

from stitchwork.errors import DeviceError
from stitchwork.storage.disk_cache import cached_code
from stitchwork.storage.threads import map_in_pool, thread_count


@functools.cache
def packaged_source(name: str) -> str:
    return (resources.files(__package__) / "source" / name).read_text()


def require_architecture(architecture: str) -> None:
    """A cubin runs only on the generation that it is for, so NVRTC has to know the GPU's."""
    _, known = nvrtc.nvrtcGetSupportedArchs()
    if int(architecture.removeprefix("sm_").removesuffix("a")) not in known:
        _, major, minor = nvrtc.nvrtcVersion()
        raise DeviceError(
            f"NVRTC {major}.{minor} cannot compile for {architecture};"
            " run pip install --upgrade nvidia-cuda-nvrtc"
        )


def compile_sources(sources: Sequence[str], architecture: str) -> list[bytes]:
    """A cubin for each source, which may use the prelude. NVRTC runs without the GIL."""
    compile_one = functools.partial(_compile, architecture=architecture)
    return map_in_pool(_compilers(), compile_one, sources)


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    """They last, since NVRTC leaks memory for each thread that calls it."""
    return ThreadPoolExecutor(thread_count(), "stitchwork compiler")


os.register_at_fork(after_in_child=_compilers.cache_clear)


def _compile(source: str, architecture: str) -> bytes:
    text = packaged_source("prelude.cuh") + source
    # Contraction would give one expression different values in different kernels.
    options = {"arch": architecture, "std": "c++17", "fma": False, "disable_warnings": True}

    def build() -> bytes:
        return bytes(Program(text, "c++", ProgramOptions(**options)).compile("cubin").code)

    return cached_code(text, f"nvrtc {nvrtc.nvrtcVersion()[1:]} {options}", build)
