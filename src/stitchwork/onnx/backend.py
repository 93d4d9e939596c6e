"""Stitchwork as an `onnx.backend`, for ONNX's test runner and other tools that take one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper
from onnx.backend import base

import stitchwork as sw

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, executable: sw.Executable) -> None:
        self.executable = executable
        self._results = base.namedtupledict("Outputs", [y.name or "" for y in executable.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """NumPy arrays, by position or by name, from a list, a dictionary or one array."""
        feeds = inputs if isinstance(inputs, list | tuple | Mapping) else [inputs]
        return self._results(*map(np.array, self.executable.run(feeds)))


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:N". Other keywords are the options of `sw.compile`."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            sw.from_onnx(model)
        except sw.OnnxError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(sw.from_onnx(model).compile(device.lower(), **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that is not left out. It takes `opset_version`."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise sw.FeedError(f"got {len(inputs)} feeds for the inputs {names}")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(x) for name, x in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            sw.to_device(0, device.lower())
        except sw.DeviceError:
            return False
        return True


is_compatible, prepare = Backend.is_compatible, Backend.prepare
run_model, run_node = Backend.run_model, Backend.run_node
supports_device = Backend.supports_device
