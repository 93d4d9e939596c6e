"""NVRTC is called from lasting threads, whatever happens to the process. No GPU is needed."""

import os
import signal
import subprocess
import sys
import threading

from children import in_a_child

from stitchwork.backends.cuda import nvrtc


def compiles_a_kernel():
    source = 'extern "C" __global__ void mark(int* p) { *p = 1; }'
    (cubin,) = nvrtc.compile_sources([source], "sm_90")
    assert cubin.startswith(b"\x7fELF") and b"mark" in cubin


def outcome_of(script):
    opening = """if True:
        import os, signal, sys, threading
        from stitchwork.backends.cuda import nvrtc

        signal.signal(signal.SIGINT, signal.default_int_handler)
    """
    command = [sys.executable, "-c", opening + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_compilations_share_their_threads(monkeypatch):
    """NVRTC leaks about 2 KiB for each thread."""
    monkeypatch.setattr(nvrtc, "_compile", lambda *_, **__: threading.current_thread())
    threads = {nvrtc.compile_sources([""], "sm_90")[0] for _ in range(2 * os.cpu_count())}
    assert len(threads) <= os.cpu_count()


def test_a_forked_child_compiles_without_its_parents_threads():
    compiles_a_kernel()
    assert in_a_child(compiles_a_kernel) == 0


def test_ctrl_c_as_a_thread_starts_does_not_hold_up_the_exit():
    script = """
        def press(*_):
            sys.setprofile(None)
            os.kill(os.getpid(), signal.SIGINT)

        threading.setprofile(press)
        nvrtc.compile_sources([""], "sm_90")
    """
    assert outcome_of(script).returncode == -signal.SIGINT


def test_ctrl_c_drops_the_sources_that_wait_and_spares_the_next_compilation():
    script = """
        def compile_source(source, architecture):
            while not interrupted.wait(0.05):  # Python can miss a signal as it begins to wait.
                os.kill(os.getpid(), signal.SIGINT)
            print(source)

        def interrupt_once(*_):
            signal.signal(signal.SIGINT, lambda *_: None)
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt_once)
        os.environ["STITCHWORK_THREADS"] = "1"
        nvrtc._compile, interrupted = compile_source, threading.Event()
        try:
            nvrtc.compile_sources(["first", "second", "third"], "sm_90")
        except KeyboardInterrupt:
            interrupted.set()
        nvrtc.compile_sources(["next"], "sm_90")
    """
    assert outcome_of(script).stdout.split() == ["first", "next"]


def test_a_thread_may_compile_after_the_main_one_has_ended():
    script = """
        def late():
            threading.main_thread().join()
            print(nvrtc.compile_sources([""], "sm_90")[0][1:4].decode())

        nvrtc.compile_sources([""], "sm_90")
        threading.Thread(target=late).start()
    """
    assert outcome_of(script).stdout == "ELF\n"
