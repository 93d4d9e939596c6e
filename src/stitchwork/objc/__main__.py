"""Run a script that imports Apple's frameworks under their own names."""

import argparse
import importlib
import runpy
import sys
from pathlib import Path

FRAMEWORKS = "Foundation", "Metal", "MetalPerformanceShaders", "MetalPerformanceShadersGraph"


def main() -> None:
    parser = argparse.ArgumentParser("python -m stitchwork.objc", description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.exists() or script.is_dir():
        parser.error(f"there is no file {str(script)!r}")
    sys.modules["objc"] = importlib.import_module("stitchwork.objc")
    for name in FRAMEWORKS:
        sys.modules[name] = importlib.import_module(f"stitchwork.objc.{name}")
    # As `python script.py` would have them.
    del sys.argv[0]
    sys.path[: not sys.flags.safe_path] = [str(script.resolve().parent)]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
