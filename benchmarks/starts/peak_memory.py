"""Runs one of the programs beside it, and then prints its peak resident memory in KiB."""

import re
import runpy
import sys
from pathlib import Path

del sys.argv[0]
runpy.run_path(sys.argv[0])
# The figure of `getrusage` would start from that of the parent process.
print(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
