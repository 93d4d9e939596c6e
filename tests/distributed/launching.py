"""Runs a function of a test module in several processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def mpirun(ranks, *arguments, **environment):
    """With `ranks` of None, there is no launcher."""
    folders = [ROOT / "tests/distributed", ROOT / "tests", ROOT / "examples"]
    paths = os.pathsep.join([*map(str, folders), os.environ.get("PYTHONPATH", "")])
    launcher = [MPIRUN, "-n", str(ranks)] if ranks else []
    return subprocess.run(
        [*launcher, sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": paths, "MPIEXEC_TIMEOUT": "240"} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def on_ranks(ranks, device, module, *arguments):
    """Call every `check_...` of the module on every rank."""
    done = mpirun(ranks, __file__, module, *map(str, arguments), STITCHWORK_DEVICE=device)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("checked") == (ranks or 1)


if __name__ == "__main__":
    from stitchwork import distributed

    # NCCL refuses ranks that share a GPU, unless it takes them for machines of their own.
    os.environ["NCCL_HOSTID"] = f"rank{distributed.rank()}"
    os.environ["NCCL_SOCKET_IFNAME"], os.environ["NCCL_IB_DISABLE"] = "lo", "1"
    checks = [f for name, f in vars(__import__(sys.argv[1])).items() if name.startswith("check_")]
    assert checks
    for check in checks:
        check(*sys.argv[2:])
    print("checked", flush=True)
