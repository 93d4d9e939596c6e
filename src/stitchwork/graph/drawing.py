"""A graph of public ops as a diagram. The regions of a branch or a loop are frames."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Sequence

from stitchwork.graph.diagram import Diagram, Frame, Tint
from stitchwork.graph.graph import Graph
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.op import Primitive
from stitchwork.graph.region import Control, Region
from stitchwork.graph.tensor import Tensor


def draw_results(outputs: Sequence[Tensor], updates: Sequence[Operation] = ()) -> Diagram:
    """All that the outputs and the updates depend on."""
    results = [*(y.node for y in outputs), *updates]
    return _Drawing(set(results)).of(needed_by(results))


def draw_graph(graph: Graph) -> Diagram:
    """All the ops that are still in use.

    A graph does not hold its nodes, so that those which are dropped are freed. They hold it.
    """
    gc.collect()
    held = (x for x in gc.get_referrers(graph) if isinstance(x, Operation))
    nodes = needed_by(x for x in held if x.block is None and (x.outputs or x.op.has_effects))
    read = {x.node for node in nodes for x in node.inputs}
    return _Drawing(set(nodes) - read).of(nodes)


class _Drawing:
    def __init__(self, results: set[Operation]) -> None:
        self._diagram, self._results = Diagram(), results
        self._boxes: dict[Operation, int] = {}

    def of(self, nodes: Iterable[Operation]) -> Diagram:
        for node in nodes:
            self._add(node, None)
        return self._diagram

    def _add(self, node: Operation, frame: Frame | None) -> None:
        op, sources = node.op, self._boxes_of(node.inputs)
        tint = Tint.PLAIN if node.inputs else Tint.SOURCE
        if isinstance(op, Control):
            operands, tint = self._boxes_of(op.split(node.inputs)[0]), Tint.CONTROL
            frame = Frame(f"{op.name} at {node.site}", frame)
            names = {
                region: name for name, region in vars(op).items() if isinstance(region, Region)
            }
            ends = [self._add_region(r, Frame(names[r], frame)) for r in op.regions]
            sources = [*operands, *(box for boxes in ends for box in boxes)]
        elif isinstance(op, Primitive) and not node.inputs and node not in self._results:
            return  # A plain number among an op's operands.
        sources += [self._boxes[x] for x in node.dependencies if x in self._boxes]
        lines = [op.name, *map(_described, node.outputs), str(node.site)]
        tint = Tint.RESULT if node in self._results else tint
        self._boxes[node] = self._diagram.add(lines, tint, sources, frame)

    def _add_region(self, region: Region, frame: Frame) -> list[int]:
        """Gives the boxes of its results."""
        for number, x in enumerate(region.parameters):
            lines = [f"argument {number}", _described(x)]
            self._boxes[x.node] = self._diagram.add(lines, Tint.SOURCE, (), frame)
        for node in region.nodes:
            self._add(node, frame)
        return self._boxes_of(region.results)

    def _boxes_of(self, tensors: Iterable[Tensor]) -> list[int]:
        return [self._boxes[x.node] for x in tensors if x.node in self._boxes]


def _described(x: Tensor) -> str:
    return str(x.type) if x.name is None else f"{x.name}: {x.type}"
