"""Which initializers become variables."""

from __future__ import annotations

from collections.abc import Iterable

import onnx
from onnx import TensorProto

from stitchwork.errors import OnnxError
from stitchwork.onnx.structure import all_bodies, initializers

_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}
_FIRST_SETTING = {
    **dict.fromkeys(("Range", "OneHot", "NonMaxSuppression", "QLinearConv", "QLinearMatMul"), 0),
    **dict.fromkeys(("Clip", "Dropout", "Pad", "Pow", "Resize", "STFT", "Upsample"), 1),
    **dict.fromkeys(("CastLike", "DequantizeLinear", "QuantizeLinear", "RotaryEmbedding"), 1),
    "BatchNormalization": 3,
}
"""From this input on, an operator takes settings or statistics, which no gradient should move."""


def variable_names(model: onnx.ModelProto, wanted: bool | Iterable[str]) -> set[str]:
    if wanted is False:
        return set()
    bodies = list(all_bodies(model.graph))
    tensors = {name: tensor for body in bodies for name, tensor in initializers(body).items()}
    if wanted is True:
        nodes = [node for body in bodies for node in body.node]
        settings = {
            x for n in nodes for x in n.input[_FIRST_SETTING.get(n.op_type, len(n.input)) :]
        }
        weights = {
            name
            for name, tensor in tensors.items()
            if isinstance(tensor, TensorProto) and tensor.data_type in _FLOATS and tensor.dims
        }
        return weights - settings
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise OnnxError(f"variables must be True, False or a list of names, not {wanted!r}")
    names = list(wanted)
    if unknown := [name for name in names if not isinstance(name, str) or name not in tensors]:
        raise OnnxError(f"the model has no initializers named {unknown}")
    return set(names)
