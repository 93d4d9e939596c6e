"""An engine's own process, which keeps its threads, its crashes and its hangs from the others."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.stopwatch import Stopwatch

TIMEOUT_SECONDS = 300


class EngineError(Exception):
    """An engine failed, crashed or hung."""


class Worker:
    """A `Stopwatch` in another process, which starts when needed, and again after a failure."""

    def __init__(self, engine: str, device: str, environment: Mapping[str, str] | None = None):
        self._arguments = engine, device, environment or {}
        self._process: Any = None

    def call(self, method: str, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        try:
            self._pipe.send((method, arguments))
            is_answered = self._pipe.poll(TIMEOUT_SECONDS)
            reply = self._pipe.recv() if is_answered else EngineError("timed out")
        except (EOFError, OSError):
            self._process.join()
            reply = EngineError(f"crashed with exit code {self._process.exitcode}")
        if isinstance(reply, EngineError):
            self.stop()  # After an error, a CUDA context may be of no more use.
            raise reply
        return reply

    def stop(self) -> None:
        if self._process is not None:
            self._pipe.close()
            self._process.join(timeout=5)
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
        self._process.start()
        theirs.close()


def _serve(pipe: Connection, engine: str, device: str, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for the report.
    stopwatch = None
    try:
        while True:
            method, arguments = pipe.recv()
            try:
                stopwatch = stopwatch or Stopwatch(engine, device)
                reply = getattr(stopwatch, method)(*arguments)
            except Exception as error:
                if stopwatch is not None:  # A missing library or device needs no traceback.
                    print(f"{engine}: {traceback.format_exc()}", file=sys.stderr)
                reply = EngineError(f"{type(error).__name__}: {error}".splitlines()[0])
            pipe.send(reply)
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        pass
