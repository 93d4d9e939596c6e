"""What PyObjC's bridge does to an argument: it is checked and converted by its C type.

In MPSGraph's selectors the keyword tells the type.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

import stitchwork as sw
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.bridge.objects import expect
from stitchwork.objc.graph.tensors import (
    MPSGraphOperation,
    MPSGraphShapedType,
    MPSGraphTensor,
    MPSGraphVariableOp,
)

Converter: TypeAlias = Callable[[Any, str], Any]
"""Of a value, and what an error calls it."""


def _refuse(value: Any, what: str, wanted: str) -> NoReturn:
    found = "nil" if value is None else type(value).__name__
    raise sw.GraphError(f"{what} must be {wanted}, not {found}")


def tensor(value: Any, what: str) -> sw.Tensor:
    if reason := expect(value, MPSGraphTensor, what)._why_unusable:
        raise sw.GraphError(reason)
    native: sw.Tensor = value._native
    return native


def integer(value: Any, what: str) -> int:
    """A negative one may have come through an unsigned C type."""
    if not (isinstance(value, numbers.Real) and value % 1 == 0):
        _refuse(value, what, "an integer")
    if not -(2**63) <= (whole := int(value)) < 2**64:  # type: ignore[call-overload]
        raise sw.GraphError(f"{what} does not fit 64 bits")
    return int(whole - 2**64 if whole >= 2**63 else whole)


def number(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        _refuse(value, what, "a number")
    try:
        return float(value)
    except OverflowError:
        raise sw.GraphError(f"{what} does not fit a double") from None


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        _refuse(value, what, "True or False")
    return bool(value)


def _block(value: Any, what: str) -> Any:
    return value if callable(value) else _refuse(value, what, "a function")


def _instance(kind: type[Any]) -> Converter:
    return lambda value, what: expect(value, kind, what)


def _list_of(convert: Converter) -> Converter:
    def convert_each(items: Any, what: str) -> list[Any]:
        if not (isinstance(items, list | tuple | range) or getattr(items, "ndim", 0) == 1):
            _refuse(items, what, "a list or an NSArray")
        return [convert(item, f"each of {what}") for item in items]

    return convert_each


def _or_nil(convert: Converter) -> Converter:
    return lambda value, what: None if value is None else convert(value, what)


def _integers_tensor(value: Any, what: str) -> sw.Tensor | list[int]:
    """The parameter of a `...Tensor:` twin. A constant's values keep the result's shape static."""
    if "int" not in (native := tensor(value, what)).dtype.name:
        raise sw.DTypeError(f"{what} must hold integers, not {native.dtype}")
    known: list[int] | None = value.operation()._contents.integers.get(native)
    return native if known is None else list(known)


def _integer_tensor(value: Any, what: str) -> sw.Tensor | int:
    if not isinstance(known := _integers_tensor(value, what), list):
        return known
    if len(known) != 1:
        raise sw.ShapeError(f"{what} must hold one element, not {len(known)}")
    return known[0]


def _variable(value: Any, what: str) -> sw.Variable:
    """Its tensor or its operation."""
    native = tensor(value._outputs[0] if isinstance(value, MPSGraphVariableOp) else value, what)
    if not isinstance(native, sw.Variable):
        raise sw.GraphError(f"{what} must be a variable, not {value!r}")
    return native


integers, tensors = _list_of(integer), _list_of(tensor)

_KEYWORDS: dict[Converter, str] = {
    integer: """
        axis batchAxis depthAxis heightAxis widthAxis dimension batchDimensions
        coordinateAlongAxis gatherAlongAxis scatterAlongAxis
        blockSize depth k length numLower numSplits numUpper start startMask endMask squeezeMask
        counterHigh counterLow key seed
        coordinateMode layout mode nearestRoundingMode paddingMode reductionType samplingMode type
    """,
    number: """
        IOUThreshold alpha constantValue epsilon imaginaryPart offValue onValue rate realPart
        scalar scale scoreThreshold zeroPoint
    """,
    flag: """
        alignCorners centerResult descending exclusive interleave normalizeCoordinates
        perClassSuppression relativeCoordinates reverse usePixelShuffleOrder
    """,
    integers: """
        blockDimensions ends leftPadding multiplier permutation rightPadding size spatialAxes
        splitSizes starts strides toShape
    """,
    _or_nil(integers): "axes outputShape reductionAxes shape",
    _integer_tensor: """
        axisTensor batchAxisTensor depthAxisTensor heightAxisTensor widthAxisTensor
        coordinateAlongAxisTensor gatherAlongAxisTensor scatterAlongAxisTensor
        kTensor numLowerTensor numUpperTensor
    """,
    _integers_tensor: """
        axesTensor blockDimensionsTensor spatialAxesTensor splitSizesTensor
        fwdInShapeTensor outputShapeTensor shapeTensor sizeTensor toShapeTensor
        endTensor endsTensor startTensor startsTensor strideTensor stridesTensor
    """,
    _or_nil(tensor): """
        betaGradientTensor betaTensor bias cellGradient gammaGradientTensor gammaTensor initCell
        initState inputWeight mask maskTensor maximumVelocityTensor peephole secondaryBias
        stateGradient
    """,
    tensors: "concatTensors initialBodyArguments initialInputs inputTensors stackTensors tensors",
    _variable: "assignVariable readVariable variable",
    _block: "after before body dependentBlock thenBlock",
    _or_nil(_block): "elseBlock",
    _list_of(_instance(MPSGraphOperation)): "operations",
    _list_of(_instance(MPSGraphShapedType)): "outputTypes",
    _instance(str): "callSymbolName",
    _or_nil(_instance(str)): "name",
    lambda code, what: as_dtype(integer(code, what)): "dataType resultDataType toType",
    lambda value, what: value: "data descriptor forwardConvolutionDescriptor",  # Rows check these.
}
_CONVERTERS = {word: convert for convert, words in _KEYWORDS.items() for word in words.split()}


def converter(keyword: str) -> Converter:
    """Any keyword that is not listed takes a tensor."""
    return _CONVERTERS.get(keyword, tensor)
