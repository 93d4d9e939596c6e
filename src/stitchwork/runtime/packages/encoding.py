"""A definition as JSON. Each node is the call that made it: an op's name and its arguments."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stitchwork.errors import GraphError, PackageError
from stitchwork.graph.composite import Composite
from stitchwork.graph.definition import Definition
from stitchwork.graph.graph import Graph
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.region import Region
from stitchwork.graph.registry import STORED_NAMES
from stitchwork.graph.sources import Assign, Placeholder, Read, Stored
from stitchwork.graph.tensor import Tensor
from stitchwork.loops.scalars import Const
from stitchwork.ops.calls import CallByName
from stitchwork.ops.control_flow import Cond, ForLoop, WhileLoop
from stitchwork.ops.creation import Full
from stitchwork.ops.elementwise import Elementwise
from stitchwork.ops.gradients import Gradients
from stitchwork.ops.recurrence import Recurrence
from stitchwork.runtime.packages.limits import check_functions
from stitchwork.runtime.packages.values import encode
from stitchwork.storage.cell import Cell


@dataclass(frozen=True)
class _Block:
    region: Region
    returned: Sequence[Any]
    """Its results, in the form that the op takes from a Python function."""


class Encoder:
    """Makes `document`, which refers to `variables` and `constants` by their positions."""

    def __init__(self, definition: Definition) -> None:
        self.variables = sorted(definition.variables, key=lambda variable: variable.node.serial)
        self.constants: list[Tensor] = []
        self._positions: dict[Cell, int] = {x._cell: n for n, x in enumerate(self.variables)}
        self._ids: dict[Operation, int] = {}
        self._numbers: dict[Definition, int] = {}
        self._functions: list[dict[str, Any]] = []
        self._kinds: Mapping[type, Callable[[Any], Any]] = {
            Tensor: lambda x: {"tensor": [self._ids[x.node], x.node.outputs.index(x)]},
            Graph: lambda graph: {"graph": None},
            _Block: self._block,
        }
        self._add_function(definition)
        check_functions(self._functions)
        self.document = {"functions": self._functions}

    def _add_function(self, definition: Definition) -> int:
        """Its number. Callees come first, each once."""
        if definition in self._numbers:
            return self._numbers[definition]
        callables = {name: self._add_function(f) for name, f in definition.callables.items()}
        ends = [x.node for x in (*definition.inputs, *definition.outputs)]
        self._ids = {}
        self._functions.append(
            {
                "callables": callables,
                "nodes": [self._node(node) for node in needed_by([*ends, *definition.updates])],
                "inputs": encode(definition.inputs, self._kinds),
                "outputs": encode(definition.outputs, self._kinds),
                "updates": [self._ids[node] for node in definition.updates],
            }
        )
        return self._numbers.setdefault(definition, len(self._numbers))

    def _block(self, block: _Block) -> dict[str, Any]:
        content = {
            "parameters": [self._identified(x.node) for x in block.region.parameters],
            "nodes": [self._node(node) for node in block.region.nodes],
            "results": encode(block.returned, self._kinds),
        }
        return {"block": content}

    def _identified(self, node: Operation) -> dict[str, Any]:
        record: dict[str, Any] = {"id": self._ids.setdefault(node, len(self._ids))}
        if any(y.name is not None for y in node.outputs):
            record["names"] = [stored_name(y) for y in node.outputs]
        return record

    def _node(self, node: Operation) -> dict[str, Any]:
        record = self._identified(node)
        try:
            record["op"], arguments = self._call(node)
            record["arguments"] = {name: encode(x, self._kinds) for name, x in arguments.items()}
        except (GraphError, PackageError) as error:
            raise PackageError(f"{node.op.name} at {node.site}: {error}") from None
        if node.dependencies:
            record["after"] = [self._ids[awaited] for awaited in node.dependencies]
        if node.site.node:
            record["origin"] = node.site.node
        return record | {"site": [os.path.basename(node.site.file), node.site.line]}

    def _call(self, node: Operation) -> tuple[str, Mapping[str, Any]]:
        op, inputs = node.op, node.inputs
        match op:
            case Composite(function=function) if function in STORED_NAMES:
                return STORED_NAMES[function], op.bind(inputs)
            case Elementwise(function=function) if function in STORED_NAMES:
                return STORED_NAMES[function], {"operands": inputs}
            case Placeholder():
                return "placeholder", {"graph": node.graph, "type": op.type.declared}
            case Stored(cell=cell):
                if cell not in self._positions:
                    self._positions[cell] = len(self.constants)
                    self.constants += node.outputs
                return op.name, {"number": self._positions[cell]}
            case Full(value=Const(value=value)):
                declared = node.outputs[0].type.declared
                return "fill", {"graph": node.graph, "type": declared, "value": value}
            case Read():
                return "read", {"variable": inputs[0]}
            case Assign():
                return "assign", {"variable": inputs[0], "value": inputs[1]}
            case Gradients():
                return "gradients", {"y": inputs[0], "xs": inputs[2:], "seed": inputs[1]}
            case CallByName():
                types = [type.declared for type in op.types]
                call = {"name": op.callee, "inputs": inputs, "output_types": types}
                return "call", call | {"graph": node.graph}
            case Cond():
                then, otherwise = (_Block(region, region.results) for region in op.regions)
                return "cond", {"predicate": inputs[0], "then": then, "otherwise": otherwise}
            case WhileLoop():
                before = _Block(op.before, (op.before.results[0], op.before.results[1:]))
                blocks = {"before": before, "after": _Block(op.after, op.after.results)}
                return "while_loop", blocks | {"initial": op.split(inputs)[0], "graph": node.graph}
            case ForLoop():
                operands, body = op.split(inputs)[0], _Block(op.body, op.body.results)
                return "for_loop", {"bounds": operands[:3], "body": body, "initial": operands[3:]}
            case Recurrence(cell=region, carried=carried):
                operands, count = op.split(inputs)[0], len(region.parameters)
                return "recurrence", {
                    "cell": _Block(region, (region.results[:carried], region.results[carried:])),
                    "initial": operands[:carried],
                    "sequences": operands[carried:count],
                    "reverse": op.reverse,
                    "lengths": next(iter(operands[count:]), None),
                }
        raise PackageError("a package can hold only Stitchwork's public ops")


def stored_name(x: Tensor) -> str | None:
    return None if x.name is None else str(x.name)
