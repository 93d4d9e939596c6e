"""What a model's file says of itself, whether or not it can be imported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message

from stitchwork.errors import OnnxError
from stitchwork.graph.types import ShapedType
from stitchwork.onnx.files import ModelFile
from stitchwork.onnx.structure import initializers
from stitchwork.onnx.types import declared_type


@dataclass(frozen=True)
class Summary:
    inputs: dict[str, ShapedType | None]
    """A type that Stitchwork lacks is None."""
    outputs: dict[str, ShapedType | None]
    operators: dict[str, int]
    """The most frequent come first. A node in a subgraph or a function counts once."""
    data_files: set[Path]
    """Those that hold the values of tensors, needed or not."""

    @staticmethod
    def of(path: Path) -> Summary:
        model = ModelFile.of(path).proto
        parts, stored = list(_nodes_and_tensors(model)), initializers(model.graph)
        nodes = (x for x in parts if isinstance(x, onnx.NodeProto))
        entries = (e for x in parts if isinstance(x, onnx.TensorProto) for e in x.external_data)
        return Summary(
            {x.name: _type_of(x) for x in model.graph.input if x.name not in stored},
            {y.name: _type_of(y) for y in model.graph.output},
            dict(Counter(f"{x.domain}.{x.op_type}".removeprefix(".") for x in nodes).most_common()),
            {path.parent / str(e.value).replace("\\", "/") for e in entries if e.key == "location"},
        )


def _type_of(value: onnx.ValueInfoProto) -> ShapedType | None:
    try:
        return declared_type(value)
    except OnnxError:
        return None


def _nodes_and_tensors(message: Any) -> Iterator[onnx.NodeProto | onnx.TensorProto]:
    if isinstance(message, onnx.NodeProto | onnx.TensorProto):
        yield message
    if isinstance(message, onnx.TensorProto):
        return  # Listing its fields would copy its values.
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _nodes_and_tensors(part)
