"""The pure form of a graph: no variables, no calls, one kind of loop, and no shapes yet.

It holds for any feeds, so the same region can be compiled into a plan or be called by the host.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from stitchwork.compiler.program import PassGraph
from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.graph import Graph
from stitchwork.graph.node import Operation, needed_by
from stitchwork.graph.op import InputGradients, Op, Primitive
from stitchwork.graph.region import Control, Region, all_nodes, record
from stitchwork.graph.site import Site
from stitchwork.graph.sources import Assign
from stitchwork.graph.tensor import Tensor
from stitchwork.graph.types import TensorType, shapes_differ
from stitchwork.loops.dtypes import DType
from stitchwork.ops.arithmetic import positive, stop_gradient
from stitchwork.ops.creation import full
from stitchwork.ops.gradients import Gradients
from stitchwork.storage.cell import VariableCell


@dataclass(frozen=True, eq=False)
class Function:
    """A region that a run can call. Its last results are the new values of `assigned`."""

    region: Region
    assigned: tuple[VariableCell, ...] = ()
    presets: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Inputs that are not fed, each with an invariant tensor that gives its value."""


def has_collective(region: Region) -> bool:
    return any(node.op.communicates for node in all_nodes(region.nodes))


class PureGraph(PassGraph):
    """Its tensors know their element types and nothing else."""

    def _infer(self, op: Op, inputs: Sequence[Tensor]) -> Sequence[TensorType]:
        return [TensorType(y.dtype, None) for y in super()._infer(op, inputs)]


class Identity(Primitive):
    """Has the value of its last operand. Expansion drops it."""

    def shape(self, *shapes: tuple[int, ...]) -> tuple[int, ...]:
        return shapes[0]


class Overwrite(Identity):
    """Of `(old, new)`: the value is the new one's, but the gradient goes to the old one.

    So a variable's gradient adds up those of all its values, and a value that was computed by
    other means can stand in for one that knows how to be differentiated.
    """

    name = "assign"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        if inputs[0].shape is not None:
            Assign().infer(*inputs)
        return inputs[:1]

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        return [grad, None]


class Chosen(Identity):
    """Of a branch's inputs and then a result of the side that was taken.

    Whichever side that is, a gradient's way leads to all the inputs, and so to the same
    collectives on every rank.
    """

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[-1:]

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Tensor) -> InputGradients:
        return [*[None] * (len(inputs) - 1), grad]


@dataclass(frozen=True, eq=False)
class Expected(Identity):
    """Holds what passes into or out of a call to its declared type."""

    type: TensorType
    role: str
    name = "call"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        (x,), rule = inputs, f"{self.role} must be {self.type}"
        if x.dtype is not self.type.dtype:
            raise DTypeError(f"{rule}, not {x.dtype}")
        if None not in (x.shape, self.type.shape) and shapes_differ(x.extents, self.type.extents):
            raise ShapeError(f"{rule}, not {x}")
        return inputs

    def gradient(self, grad: Tensor, result: Tensor, x: Tensor) -> InputGradients:
        return [grad]


@dataclass(frozen=True)
class Pullback(Op):
    """Its inputs are `count` tensors, their seeds, and the tensors to differentiate by."""

    count: int
    name = "gradients"

    def split(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], ...]:
        return inputs[: self.count], inputs[self.count : 2 * self.count], inputs[2 * self.count :]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        for y, seed in zip(inputs[: self.count], inputs[self.count :], strict=False):
            Gradients().infer(y, seed)
        return inputs[2 * self.count :]


@dataclass(frozen=True, eq=False)
class Loop(Control):
    """While the state's first entry is true, the body turns the state into the next one.

    The second entry counts the trips, and the loop's own values begin at `FIRST_VALUE`.
    """

    body: Region
    count_input: int | None = None
    """The input that tells the number of trips in advance, if one does."""

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)

    @property
    def carried(self) -> int:
        return len(self.body.parameters)

    def keeps(self, entry: int) -> bool:
        """Whether each trip passes this entry of the state on as it is."""
        x = self.body.results[entry]
        while x.node.op is positive.op and x not in self.body.captured:
            (x,) = x.node.inputs
        return x is self.body.parameters[entry]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[: self.carried]


FIRST_VALUE = 2


def loop_while(
    go: Tensor,
    values: Sequence[Tensor],
    trip: Callable[..., Sequence[Tensor]],
    count: Tensor | None = None,
) -> Sequence[Tensor]:
    """The last values. `trip(number, *values)` says whether to go on, and then gives the next."""

    def body(_: Tensor, number: Tensor, *values: Tensor) -> Sequence[Tensor]:
        again, *following = trip(number, *values)
        return [again, number + 1, *following]

    state = [go, full(go.graph, (), 0, DType.int64), *values]
    region = pure_region(go.graph, [x.dtype for x in state], body)
    position = None if count is None else len(state) + region.captured.index(count)
    return Loop(region, position).add_to(go.graph, *state).outputs[FIRST_VALUE:]


def repeat(
    count: Tensor, values: Sequence[Tensor], trip: Callable[..., Sequence[Tensor]]
) -> Sequence[Tensor]:
    return loop_while(count > 0, values, lambda k, *v: [k + 1 < count, *trip(k, *v)], count)


def pure_region(
    graph: Graph, dtypes: Iterable[DType], function: Callable[..., Sequence[Tensor]]
) -> Region:
    return record(graph, [TensorType(dtype, None) for dtype in dtypes], function)


def closed_region(
    dtypes: Iterable[DType], function: Callable[..., Sequence[Tensor]], site: Site
) -> Region:
    """One in a graph of its own, which captures nothing."""
    graph = PureGraph()
    graph.site = site
    return pure_region(graph, dtypes, function)


def alone(loop: Loop, site: Site) -> Region:
    """From a loop's inputs to its outputs."""
    dtypes = [x.dtype for x in loop.body.inputs]
    return closed_region(dtypes, lambda *xs: xs[0].graph._add(loop, *xs).outputs, site)


def copy_into(graph: Graph, region: Region, inputs: Sequence[Tensor]) -> list[Tensor]:
    def copy(node: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        assert isinstance(graph, PureGraph)
        site, graph.site = graph.site, node.site
        outputs = graph._add(node.op, *inputs).outputs
        graph.site = site
        return outputs

    return region.evaluate(inputs, copy)


def gradient_inputs(node: Operation) -> Sequence[Tensor]:
    """The inputs that a gradient of the node's outputs can reach."""
    if node.op is stop_gradient.op:
        return ()
    inputs = node.inputs[:1] if isinstance(node.op, Overwrite) else node.inputs
    return [x for x in inputs if x.dtype.is_inexact]


def reached_from(ys: Iterable[Tensor], nodes: Sequence[Operation]) -> set[Tensor]:
    """The tensors that gradients of `ys` arrive at, by way of `nodes`."""
    reached = set(ys)
    for node in reversed(nodes):
        if not reached.isdisjoint(node.outputs):
            reached.update(gradient_inputs(node))
    return reached


def between(
    ys: Sequence[Tensor], xs: Sequence[Tensor], given: Container[Operation] = ()
) -> list[Operation]:
    """The nodes that a gradient passes on its way from `ys` to `xs`, in creation order.

    It does not pass those that are `given`.
    """
    if not xs:
        return []
    nodes = needed_by((y.node for y in ys), after=min(x.node.serial for x in xs))
    nodes = [node for node in nodes if node not in given]
    reached, active, passed = reached_from(ys, nodes), set(xs), []
    for node in nodes:
        if not reached.isdisjoint(node.outputs) and not active.isdisjoint(gradient_inputs(node)):
            active.update(node.outputs)
            passed.append(node)
    return passed


def differentiated(nodes: Iterable[Operation]) -> set[Operation]:
    """What the pullbacks among `nodes` pass through, and what the pullbacks among those do."""
    found: set[Operation] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node.op, Pullback):
            ys, _, xs = node.op.split(node.inputs)
            new = [passed for passed in between(ys, xs) if passed not in found]
            found.update(new)
            pending += new
    return found
