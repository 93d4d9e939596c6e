"""Which initializers become variables."""

from __future__ import annotations

from collections.abc import Iterable

import onnx
from onnx import TensorProto

from stitchwork.errors import OnnxError
from stitchwork.onnx.library import Library
from stitchwork.onnx.structure import Body, all_bodies, initializers, needed_nodes, subgraphs

_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}
_FIRST_SETTING = {
    **dict.fromkeys(("Range", "OneHot", "NonMaxSuppression", "QLinearConv", "QLinearMatMul"), 0),
    **dict.fromkeys(("Clip", "Dropout", "Pad", "Pow", "Resize", "STFT", "Upsample"), 1),
    **dict.fromkeys(("CastLike", "DequantizeLinear", "QuantizeLinear", "RotaryEmbedding"), 1),
    "BatchNormalization": 3,
}
"""From this input on, an operator takes settings or statistics, which no gradient should move."""


def variable_names(
    model: onnx.ModelProto, library: Library, wanted: bool | Iterable[str]
) -> set[str]:
    if wanted is False:
        return set()
    bodies = list(all_bodies(model.graph))
    tensors = {name: tensor for body in bodies for name, tensor in initializers(body).items()}
    if wanted is True:
        weights = {
            name
            for name, tensor in tensors.items()
            if isinstance(tensor, TensorProto) and tensor.data_type in _FLOATS and tensor.dims
        }
        return weights - _settings(model.graph, library, {})
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise OnnxError(f"variables must be True, False or a list of names, not {wanted!r}")
    names = list(wanted)
    if unknown := [name for name in names if not isinstance(name, str) or name not in tensors]:
        raise OnnxError(f"the model has no initializers named {unknown}")
    return set(names)


def _settings(body: Body, library: Library, of_functions: dict[int, set[str]]) -> set[str]:
    """The values that are read as settings, also by way of copies, casts and functions."""
    names: set[str] = set()
    for node in reversed(needed_nodes(body)):
        names.update(*(_settings(graph, library, of_functions) for graph in subgraphs(node)))
        if function := library.own_function(node):
            if id(function) not in of_functions:
                of_functions[id(function)] = _settings(function, library, of_functions)
            pairs = zip(node.input, function.input, strict=False)
            names.update(x for x, parameter in pairs if parameter in of_functions[id(function)])
        elif node.op_type in _FIRST_SETTING:
            names.update(node.input[_FIRST_SETTING[node.op_type] :])
        if node.op_type in ("Identity", "Cast", "CastLike") and node.output[0] in names:
            names.update(node.input)
    return names
