"""The `stitchwork` command."""

from stitchwork.cli.app import main

__all__ = ["main"]
