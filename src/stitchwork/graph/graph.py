"""The graph that users build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from stitchwork.errors import GraphError, ShapeError
from stitchwork.graph.node import Operation, located
from stitchwork.graph.op import Op
from stitchwork.graph.site import Site, user_site
from stitchwork.graph.sources import Placeholder, Stored
from stitchwork.graph.tensor import Tensor, Variable
from stitchwork.graph.types import TensorType, as_int, as_sequence
from stitchwork.graph.values import as_values
from stitchwork.loops.dtypes import DType, DTypeLike, as_dtype
from stitchwork.loops.integers import UNKNOWN, Int
from stitchwork.storage.cell import Cell, VariableCell
from stitchwork.storage.locks import new_lock


class Graph:
    """A set of tensors and the ops between them. Building it computes nothing."""

    _inlines_composites = False

    def __init__(self) -> None:
        self._lock = new_lock()
        self._executables: Any = None  # What `sw.run` has compiled; it dies with the graph.

    def placeholder(
        self,
        shape: Sequence[int | None] | int | None,
        dtype: DTypeLike = DType.float32,
        *,
        name: str | None = None,
    ) -> Tensor:
        """An input to feed. An extent of None or -1 is dynamic; a shape of None has any rank."""
        extents = None if shape is None else tuple(map(_declared_extent, as_sequence(shape)))
        return self._source(Placeholder(TensorType(as_dtype(dtype), extents)), name)

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """A fixed value, copied now. Python floats become float32 and ints int32."""
        values = as_values(value, None if dtype is None else as_dtype(dtype))
        return self._source(Stored(Cell(values)), name)

    def variable(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Variable:
        """A value that runs can change. It starts as a copy of `value`."""
        values = as_values(value, None if dtype is None else as_dtype(dtype))
        cell = VariableCell(values, self._lock)
        node = self._add(Stored(cell))
        variable = Variable(node, cell)
        variable.name, node.outputs = _checked_name(name), (variable,)
        return variable

    def _source(self, op: Op, name: str | None = None) -> Tensor:
        (tensor,) = self._add(op).outputs
        tensor.name = _checked_name(name)
        return tensor

    def _site(self) -> Site:
        return user_site()

    def _add(self, op: Op, *inputs: Tensor) -> Operation:
        node = Operation(self, op, inputs, self._site())
        try:
            if any(tensor.graph is not self for tensor in inputs):
                raise GraphError("the operands belong to different graphs")
            types = op.infer(*(tensor.type for tensor in inputs))
        except GraphError as error:
            raise located(error, op.name, inputs, node.site) from None
        node.outputs = tuple(Tensor(node, type) for type in types)
        return node


def _checked_name(name: str | None) -> str | None:
    if not isinstance(name, str | None):
        raise GraphError(f"a name must be a string, not {type(name).__name__}")
    return name


def _declared_extent(value: object) -> Int:
    extent = -1 if value is None else as_int(value, "an extent")
    if extent < -1:
        raise ShapeError(f"an extent cannot be {extent}; None or -1 makes it dynamic")
    return UNKNOWN if extent == -1 else extent
