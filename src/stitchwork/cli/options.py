"""The arguments and options that several commands have in common."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file or a package.", show_default=False)
]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="`NAME=FILE`, `NAME=NUMBER`, .npy files in the inputs' order, or .npz and"
        " safetensors files that hold inputs by name.",
        show_default=False,
    ),
]
Entry = Annotated[
    str | None,
    Option("--entry", metavar="NAME", help="The package's entry. By default, the newest."),
]
Device = Annotated[
    str | None,
    Option(
        "--device",
        "-d",
        metavar="DEVICE",
        help="`cpu`, `cuda`, `cuda:N` or `reference`. By default `STITCHWORK_DEVICE`, else a"
        " usable GPU, else the CPU.",
    ),
]
Precision = Annotated[
    Literal["float32", "float16", "bfloat16"],
    Option(
        "--precision",
        metavar="TYPE",
        help="`float16` or `bfloat16` runs a float32 model's products in that type.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=1x128",
        help="The shape of an input that has dynamic extents. Without `NAME=`, of every such"
        " input that it fits. It may be repeated.",
    ),
]
Seed = Annotated[
    int, Option("--seed", metavar="N", min=0, help="For the inputs that get random values.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
