"""Small ONNX models, and ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from oracle import assert_close

import stitchwork as sw


def parse(text, opset=21, **initializers):
    """From ONNX's own syntax for a graph, which functions may follow."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}'
    )
    if "com.microsoft" in text:
        model.opset_import.add(domain="com.microsoft", version=1)
    for name, values in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def judge(model):
    """From feeds to ONNX Runtime's results."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def assert_agrees(model, device, *all_feeds):
    """One executable takes all the feeds in turn."""
    executable, expected = sw.from_onnx(model).compile(device), judge(model)
    for feeds in all_feeds:
        for k, (y, value) in enumerate(zip(executable(**feeds), expected(feeds), strict=True)):
            assert np.asarray(y).dtype == value.dtype
            assert_close(y, value, f"output {k} for {[np.shape(x) for x in feeds.values()]}")
    return executable
