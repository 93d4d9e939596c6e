"""What an op must provide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from numpy.typing import NDArray

from stitchwork.errors import DTypeError
from stitchwork.graph.types import TensorType
from stitchwork.loops.dtypes import DType
from stitchwork.loops.indexing import Index, Shape
from stitchwork.loops.scalars import TRUE, Scalar

if TYPE_CHECKING:
    from stitchwork.graph.tensor import Tensor

InputGradients: TypeAlias = "Sequence[Tensor | None]"


class Op:
    """An operation with its attributes. Ops are immutable, and equal ones compute the same."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def has_effects(self) -> bool:
        """Whether it may change a variable."""
        return False

    @property
    def communicates(self) -> bool:
        """Whether other ranks wait for it, so that no pass may drop, merge or move it."""
        return False

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        """The results' types. Raises a `GraphError` that states the broken rule."""
        raise NotImplementedError

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Add the op to its inputs' graph, and give its only result."""
        return inputs[0].graph._add(self, *inputs).outputs[0]


class Elements(Protocol):
    """An operand as a lowering sees it. Whether it is read or recomputed is decided elsewhere."""

    shape: Shape
    dtype: DType

    def __call__(self, index: Index, where: Scalar = TRUE) -> Scalar:
        """One element. The index may be out of range only when `where` is false."""


class Primitive(Op):
    """An op with one result, which a loop nest defines unless a back end claims it."""

    is_view: ClassVar[bool] = False
    """It only picks elements of its operand, so it is never worth a copy."""
    reads_once: ClassVar[bool] = False
    """No element of an operand is used for several of the result, even if the result is larger."""
    fan_in: ClassVar[int] = 1
    """The most elements of an operand that one of the result is made from, outside a reduction."""
    is_linear: ClassVar[bool] = False
    """So it treats the parts of complex operands alike, and like a view takes any type."""

    def shape(self, *shapes: Any) -> Shape:
        raise NotImplementedError

    def result_dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        for x in inputs:
            if not (x.dtype.is_plain or self.is_view or self.is_linear):
                raise DTypeError(f"is not defined for {x.dtype}; convert with sw.astype")
        dtype = self.result_dtype(*(x.dtype for x in inputs))
        if any(x.shape is None for x in inputs):
            return (TensorType(dtype, None),)
        return (TensorType(dtype, self.shape(*(x.shape for x in inputs))),)

    def inner_shape(self, *shapes: Any) -> Shape | None:
        """The extents that each element of the result reduces over, if it does."""
        return None

    def lower(self, at: Index, *operands: Any) -> Scalar:
        """One element of the result. `at` is its index, followed by that within `inner_shape`."""
        raise NotImplementedError

    def gradient(self, grad: Tensor, result: Tensor, *inputs: Any) -> InputGradients:
        """The gradient for each input, built from ordinary ops. None stands for zeros."""
        return [None] * len(inputs)

    def decomposed(self, *inputs: Any) -> Tensor | None:
        """The same value by way of other ops, to serve where nobody claims this one."""
        return None


class Structured(Primitive):
    """An op that no loop nest describes, so every back end claims it. No operand is empty."""

    def in_numpy(self, result: NDArray[Any], *operands: NDArray[Any]) -> None:
        """Fill in the result. This is the op's definition, which the reference device runs."""
        raise NotImplementedError
