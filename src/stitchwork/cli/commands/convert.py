"""`stitchwork convert`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stitchwork as sw
from stitchwork.cli import terminal
from stitchwork.cli.destinations import check_destination
from stitchwork.cli.errors import CommandError
from stitchwork.cli.models import open_model
from stitchwork.runtime.inspection.units import quantity


def convert(
    file: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.", show_default=False)],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The package. By default, the model's name with the suffix .swpkg.",
        ),
    ] = None,
    variables: Annotated[
        bool, Option("--variables", help="Store the weights as variables, which can be trained.")
    ] = False,
    entry: Annotated[str, Option("--entry", metavar="NAME", help="The entry's name.")] = "main",
    append: Annotated[bool, Option("--append", help="Keep the package's other entries.")] = False,
) -> None:
    """Turn an ONNX model into a package, which runs without the onnx extra."""
    model = open_model(file, variables=variables)
    if model.is_package:
        raise CommandError(f"{str(file)!r} is a package already")
    package = output or file.with_suffix(".swpkg")
    check_destination(package, [".swpkg"], model.files())
    if package.exists() and not output:  # It may have been trained since.
        name = repr(str(package))
        if not append:
            raise CommandError(f"{name} exists; name it with --output to replace it")
        if entry in (x.name for x in sw.package_entries(package)):
            raise CommandError(
                f"{name} has an entry {entry!r}; choose another with --entry, or name the package"
                " with --output to replace that one"
            )

    executable = model.checked()
    with terminal.progress(f"Writing {package.name}"):
        executable.save(package, name=entry, append=append)
    terminal.show(f"Wrote {package} ({quantity(package.stat().st_size, 'B')})")
