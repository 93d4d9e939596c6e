"""Which of a graph's nodes are needed, and in what order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx

from stitchwork.errors import OnnxError

Body = onnx.GraphProto | onnx.FunctionProto
Stored = onnx.TensorProto | onnx.SparseTensorProto


def output_names(body: Body) -> list[str]:
    return [y if isinstance(y, str) else y.name for y in body.output]


def initializers(body: Body) -> dict[str, Stored]:
    if isinstance(body, onnx.FunctionProto):
        return {}
    sparse = {tensor.values.name: tensor for tensor in body.sparse_initializer}
    return {**{tensor.name: tensor for tensor in body.initializer}, **sparse}


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_bodies(body: Body) -> Iterator[Body]:
    yield body
    for node in body.node:
        for inner in subgraphs(node):
            yield from all_bodies(inner)


def needed_nodes(body: Body) -> list[onnx.NodeProto]:
    """Those that the outputs need, each after its operands, and otherwise in the file's order."""
    nodes = list(body.node)
    makers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    operands: dict[int, list[int]] = {}
    pending = [makers[name] for name in output_names(body) if name in makers]
    while pending:
        if (k := pending.pop()) not in operands:
            operands[k] = [makers[name] for name in _names_read(nodes[k]) if name in makers]
            pending += operands[k]
    return [nodes[k] for k in _sorted(operands, nodes)]


def _sorted(operands: dict[int, list[int]], nodes: Sequence[onnx.NodeProto]) -> dict[int, None]:
    order: dict[int, None] = {}
    waiting: set[int] = set()
    pending = sorted(operands, reverse=True)
    while pending:
        k = pending[-1]
        if not (missing := [j for j in operands[k] if j not in order]):
            order[pending.pop()] = None
        elif k in waiting:
            raise OnnxError(f"the value {nodes[k].output[0]!r} depends on itself")
        else:
            waiting.add(k)
            pending += missing
    return order


def _names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {*(x.name for x in graph.input), *initializers(graph)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [
            *(name for inner in graph.node for name in _names_read(inner)),
            *output_names(graph),
        ]
        names += [name for name in read if name not in own]
    return names
