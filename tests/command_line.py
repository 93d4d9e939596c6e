"""Calls the `stitchwork` command in this process, and makes small models for it."""

import contextlib
import io
import json
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

import stitchwork as sw
from stitchwork.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def call(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def printed(*arguments):
    status, out, err = call(*arguments)
    assert (status, err) == (0, ""), err
    return out


def rows(*arguments):
    return [line.split() for line in printed(*arguments).splitlines()]


def document(*arguments):
    def refuse(literal):
        raise AssertionError(f"{literal} is not JSON")

    return json.loads(printed(*arguments, "--json"), parse_constant=refuse)


def failure(*arguments, status=1):
    """The one line that the command prints as it fails."""
    result = call(*arguments)
    assert (result.status, result.out) == (status, ""), result
    (line,) = result.err.splitlines()
    assert line.startswith("stitchwork: error: ") and "unexpected" not in line, line
    return line.removeprefix("stitchwork: error: ")


def save_package(path, inputs, function, **options):
    """`inputs` has a shape and a type for each name, and `function` gives outputs by name."""
    graph = sw.Graph()
    placeholders = [graph.placeholder(*type, name=name) for name, type in inputs.items()]
    outputs = function(*placeholders)
    for name, y in outputs.items():
        y.name = name
    sw.compile(placeholders, list(outputs.values()), device="reference").save(path, **options)
    return path


def save_onnx(path, weights, activation="Relu"):
    """`y = activation(x @ weights)`, for any batch size."""
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", extent])
        for name, extent in zip("xy", weights.shape, strict=True)
    )
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node(activation, "h", "y")]
    graph = helper.make_graph(nodes, "dense", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path
