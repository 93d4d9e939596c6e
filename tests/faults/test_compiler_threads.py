"""NVRTC is called from lasting threads, whatever happens to the process. No GPU is needed."""

import os
import subprocess
import sys
import threading

import pytest
from children import in_a_child

from stitchwork.backends.cuda import nvrtc


def compiles_a_kernel():
    source = 'extern "C" __global__ void mark(int* p) { *p = 1; }'
    (cubin,) = nvrtc.compile_sources([source], "sm_90")
    assert cubin.startswith(b"\x7fELF") and b"mark" in cubin


def test_compilations_share_their_threads(monkeypatch):
    """NVRTC leaks about 2 KiB for each thread."""
    monkeypatch.setattr(nvrtc, "_compile", lambda *_, **__: threading.current_thread())
    threads = {nvrtc.compile_sources([""], "sm_90")[0] for _ in range(2 * os.cpu_count())}
    assert len(threads) <= os.cpu_count()


def test_a_forked_child_compiles_without_its_parents_threads():
    compiles_a_kernel()
    assert in_a_child(compiles_a_kernel) == 0


def test_ctrl_c_that_leaves_the_pool_locked_does_not_block_the_next_compilation():
    def child():
        def submit(*_):
            del pool.submit
            pool._shutdown_lock.acquire()
            raise KeyboardInterrupt

        pool = nvrtc._compilers(os.getpid())
        pool.submit = submit
        with pytest.raises(KeyboardInterrupt):
            compiles_a_kernel()
        compiles_a_kernel()

    assert in_a_child(child) == 0


def test_a_thread_may_compile_after_the_main_one_has_ended():
    script = """if True:
        import threading
        from stitchwork.backends.cuda.nvrtc import compile_sources

        def late():
            threading.main_thread().join()
            print(compile_sources([""], "sm_90")[0][1:4].decode())

        compile_sources([""], "sm_90")
        threading.Thread(target=late).start()
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "ELF\n"
