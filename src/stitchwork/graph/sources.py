"""The ops through which values enter a graph, and the ones that touch variables."""

from __future__ import annotations

from dataclasses import dataclass

from stitchwork.errors import DTypeError, ShapeError
from stitchwork.graph.op import Op
from stitchwork.graph.types import TensorType, shapes_differ
from stitchwork.storage.cell import Cell, VariableCell


@dataclass(frozen=True, eq=False)
class Placeholder(Op):
    type: TensorType

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (self.type,)


@dataclass(frozen=True)
class Stored(Op):
    """A constant or a variable. In a compiled program, a variable's value as the run begins."""

    cell: Cell

    @property
    def name(self) -> str:
        return "variable" if isinstance(self.cell, VariableCell) else "constant"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (TensorType(self.cell.array.dtype, self.cell.array.shape),)


@dataclass(frozen=True)
class Read(Op):
    """A variable's value at this point."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs


@dataclass(frozen=True)
class Assign(Op):
    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        variable, value = inputs
        if value.dtype is not variable.dtype:
            raise DTypeError(f"the value must be {variable.dtype}; convert it with sw.astype")
        if value.shape is not None and shapes_differ(value.shape, variable.extents):
            raise ShapeError("the value must have the variable's shape")
        return ()
