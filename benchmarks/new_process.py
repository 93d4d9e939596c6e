"""Times a program under `starts/`, from launching the interpreter to the first result."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.worker import TIMEOUT_SECONDS, EngineError
from benchmarks.workload import Arrays

STARTS = Path(__file__).parent / "starts"


class NewProcess:
    """Its caches are in `folder`, so the first start fills them and later ones find them warm."""

    def __init__(self, program: Sequence[str], feeds: Sequence[str], folder: Path) -> None:
        script, *arguments = program
        self._results_file = folder / "results.npz"
        path = STARTS / script
        self._command = [sys.executable, path, *arguments, self._results_file, *feeds]
        self._environment = os.environ | {
            "STITCHWORK_CACHE": str(folder / "machine code"),
            # An installed library has its bytecode, which a checkout may lack.
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def start(self) -> tuple[float, Arrays]:
        """The seconds until it has its results, and those. Writing them out is not timed."""
        start = time.perf_counter()
        with subprocess.Popen(
            self._command, env=self._environment, stdout=subprocess.PIPE
        ) as child:
            if not select.select([child.stdout], [], [], TIMEOUT_SECONDS)[0]:
                child.kill()
                raise EngineError("timed out")
            seconds = time.perf_counter() - start
            output = child.communicate()[0]
        if child.returncode or output != b"done\n":
            raise EngineError(f"exited with code {child.returncode}, after printing {output!r}")
        with np.load(self._results_file) as results:
            return seconds, list(results.values())

    def peak_bytes(self) -> int:
        """The most resident memory that one more start takes."""
        command = [sys.executable, STARTS / "peak_memory.py", *self._command[1:]]
        output = subprocess.check_output(command, env=self._environment, timeout=TIMEOUT_SECONDS)
        return int(output.split()[-1]) << 10
