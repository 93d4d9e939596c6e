"""`stitchwork cache`"""

from __future__ import annotations

import typer

from stitchwork.cli import options, terminal
from stitchwork.runtime.inspection.units import counted, quantity
from stitchwork.storage import disk_cache

app = typer.Typer()


@app.callback(invoke_without_command=True)
def cache(context: typer.Context, as_json: options.Json = False) -> None:
    """Show where compiled code is cached and how much there is, or clear it."""
    context.obj = as_json
    if context.invoked_subcommand:
        return
    folder, sizes = disk_cache.cache_directory(), disk_cache.cached_files().values()
    if as_json:
        figures = {"files": len(sizes), "bytes": sum(sizes), "limit_bytes": disk_cache.MOST_BYTES}
        terminal.show_json({"folder": str(folder), **figures})
    else:
        used = f"{quantity(sum(sizes), 'B')} of at most {quantity(disk_cache.MOST_BYTES, 'B')}"
        terminal.show_fields({"Folder": folder, "Files": f"{len(sizes):,}", "Size": used})


@app.command()
def clear(context: typer.Context, as_json: options.Json = False) -> None:
    """Delete the cached code. Anything else in the folder stays."""
    folder, sizes = disk_cache.cache_directory(), disk_cache.clear().values()
    if as_json or context.obj:
        figures = {"deleted_files": len(sizes), "deleted_bytes": sum(sizes)}
        terminal.show_json({"folder": str(folder), **figures})
    else:
        files = counted(len(sizes), "file")
        terminal.show(f"Deleted {files} ({quantity(sum(sizes), 'B')}) from {folder}")
