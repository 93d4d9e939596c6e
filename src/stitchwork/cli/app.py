"""Finds the command that was asked for, and turns any failure into one line."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import stitchwork as sw
from stitchwork.cli import terminal
from stitchwork.cli.commands import bench, cache, convert, doctor, inspect, profile, run

app = typer.Typer(
    add_completion=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(convert.convert)
app.command()(inspect.inspect)
app.command()(bench.bench)
app.command()(profile.profile)
app.command()(doctor.doctor)
app.add_typer(cache.app, name="cache")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        terminal.show(f"stitchwork {sw.__version__}")
        raise typer.Exit


@app.callback()
def _stitchwork(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Compile and run ONNX models and Stitchwork packages, on the CPU or an NVIDIA GPU."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status. Typer keeps Ctrl-C and a closed pipe quiet."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        return typer.main.get_command(app).main(words, "stitchwork", standalone_mode=False) or 0
    except typer.TyperException as error:
        terminal.show_error(error.format_message())
        return error.exit_code
    except Exception as error:
        if os.environ.get("STITCHWORK_TRACEBACK"):
            raise
        terminal.show_error(_explained(error))
        return 1


def _explained(error: Exception) -> str:
    if isinstance(error, sw.StitchworkError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory\n{error}"
    return f"unexpected {type(error).__name__}: {error}\nSTITCHWORK_TRACEBACK=1 shows where"
