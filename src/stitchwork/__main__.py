"""`python -m stitchwork` is the `stitchwork` command."""

import sys

from stitchwork.cli import main

if __name__ == "__main__":
    sys.exit(main())
