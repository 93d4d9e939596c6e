"""The descriptors of ops. Each is a table of properties, and of factories that set some."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import stitchwork as sw
from stitchwork.objc.bridge.objects import capitalized, python_name
from stitchwork.objc.bridge.wrappers import filled
from stitchwork.objc.graph.arguments import flag, integer, integers, number
from stitchwork.objc.graph.tensors import MPSGraphObject

_EXPLICIT, _EXPLICIT_OFFSET = sw.PaddingStyle.EXPLICIT.value, sw.PaddingStyle.EXPLICIT_OFFSET.value
_SIGMOID, _TANH = sw.RNNActivation.SIGMOID.value, sw.RNNActivation.TANH.value

_CONVERTERS = {bool: flag, int: integer, float: number, tuple: integers}
"""By the type of a property's default."""


class Descriptor(MPSGraphObject):
    """In a selector of these tables, each keyword is a property that its argument sets."""

    _factories: ClassVar[tuple[str, ...]] = ()
    _explicit_padding: ClassVar[str | None] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, default in vars(cls).get("_properties", {}).items():
            setter = f"set{capitalized(name)}_"
            setattr(cls, setter, _converting(getattr(cls, setter), name, default))
        for selector in vars(cls).get("_factories", ()):
            setattr(cls, python_name(selector), classmethod(_factory(selector)))
        if sides := vars(cls).get("_explicit_padding"):
            selector = f"setExplicitPaddingWith{capitalized(sides)}"
            setattr(cls, python_name(selector), _padding_setter(selector))

    def _made_with(self, values: Mapping[str, Any]) -> Self:
        """The work of a factory."""
        return filled(self, **values)


def _converting(setter: Any, name: str, default: Any) -> Any:
    convert = _CONVERTERS[type(default)]
    return lambda self, value: setter(self, convert(value, name))


def _by_keyword(selector: str, values: tuple[Any, ...]) -> dict[str, Any]:
    words = selector.partition("With")[2].split(":")[:-1]
    if len(words) != len(values):
        raise TypeError(f"{selector} takes {len(words)} arguments, not {len(values)}")
    return {word[0].lower() + word[1:]: x for word, x in zip(words, values, strict=True)}


def _factory(selector: str) -> Any:
    return lambda cls, *values: cls.new()._made_with(_by_keyword(selector, values))


def _padding_setter(selector: str) -> Any:
    def set_padding(self: Descriptor, *amounts: int) -> None:
        filled(self, **_by_keyword(selector, amounts))
        if "paddingStyle" in self._properties:
            self.setPaddingStyle_(_EXPLICIT)

    return set_padding


def _each(words: str, default: Any) -> dict[str, Any]:
    return dict.fromkeys(words.replace(":", " ").split(), default)


_STEPS = "StrideInX:strideInY:dilationRateInX:dilationRateInY:"
_STEPS_3D = "StrideInX:strideInY:strideInZ:dilationRateInX:dilationRateInY:dilationRateInZ:"
_SIDES = "paddingLeft:paddingRight:paddingTop:paddingBottom:"
_SIDES_3D = f"{_SIDES}paddingFront:paddingBack:"
_KERNEL = "KernelWidth:kernelHeight:strideInX:strideInY:"
_LAYOUTS = "paddingStyle:dataLayout:weightsLayout:"
_SLIDING = (
    _each("strideInX strideInY dilationRateInX dilationRateInY", 1)
    | _each(_SIDES, 0)
    | {"dataLayout": sw.Layout.NCHW.value}
)
_FILTERS = _SLIDING | {"paddingStyle": _EXPLICIT, "weightsLayout": sw.Layout.OIHW.value}
_POOLING = _each("ceilMode includeZeroPadToAverage", False) | {
    "paddingStyle": _EXPLICIT,
    "returnIndicesMode": 0,
    "returnIndicesDataType": sw.int32.value,
}
_DIRECTIONS = _each("reverse bidirectional training", False)


class MPSGraphConvolution2DOpDescriptor(Descriptor):
    """For 2D convolution and its transpose."""

    _properties = _FILTERS | {"groups": 1}
    _factories = (
        f"descriptorWith{_STEPS}groups:{_SIDES}{_LAYOUTS}",
        f"descriptorWith{_STEPS}groups:{_LAYOUTS}",
    )
    _explicit_padding = _SIDES


class MPSGraphConvolution3DOpDescriptor(Descriptor):
    """For 3D convolution."""

    _properties = (
        _FILTERS
        | _each("strideInZ dilationRateInZ groups", 1)
        | _each(_SIDES_3D, 0)
        | {"dataLayout": sw.Layout.NCDHW.value, "weightsLayout": sw.Layout.OIDHW.value}
    )
    _factories = (
        f"descriptorWith{_STEPS_3D}groups:{_SIDES_3D}{_LAYOUTS}",
        f"descriptorWith{_STEPS_3D}groups:{_LAYOUTS}",
    )
    _explicit_padding = _SIDES_3D


class MPSGraphDepthwiseConvolution2DOpDescriptor(Descriptor):
    """For 2D depthwise convolution."""

    _properties = _FILTERS
    _factories = (
        f"descriptorWith{_STEPS}{_SIDES}{_LAYOUTS}",
        "descriptorWithDataLayout:weightsLayout:",
    )
    _explicit_padding = _SIDES


class MPSGraphDepthwiseConvolution3DOpDescriptor(Descriptor):
    """For 3D depthwise convolution."""

    _properties = _each("strides dilationRates", (1, 1, 1)) | {
        "paddingValues": (0,) * 6,
        "paddingStyle": _EXPLICIT,
        "channelDimensionIndex": -4,
    }
    _factories = (
        "descriptorWithStrides:dilationRates:paddingValues:paddingStyle:",
        "descriptorWithPaddingStyle:",
    )


class MPSGraphImToColOpDescriptor(Descriptor):
    """For imToCol and colToIm."""

    _properties = _SLIDING | _each("kernelWidth kernelHeight", 0)
    _factories = (
        f"descriptorWith{_KERNEL}dilationRateInX:dilationRateInY:{_SIDES}dataLayout:",
        f"descriptorWith{_KERNEL}dilationRateInX:dilationRateInY:dataLayout:",
    )
    _explicit_padding = _SIDES


class MPSGraphPooling2DOpDescriptor(Descriptor):
    """For 2D pooling."""

    _properties = _SLIDING | _POOLING | _each("kernelWidth kernelHeight", 0)
    _factories = (
        f"descriptorWith{_KERNEL}dilationRateInX:dilationRateInY:{_SIDES}paddingStyle:dataLayout:",
        f"descriptorWith{_KERNEL}paddingStyle:dataLayout:",
    )
    _explicit_padding = _SIDES


class MPSGraphPooling4DOpDescriptor(Descriptor):
    """For 4D pooling."""

    _properties = (
        _POOLING
        | _each("strides dilationRates", (1,) * 4)
        | {"kernelSizes": (0,) * 4, "paddingValues": (0,) * 8}
    )
    _factories = (
        "descriptorWithKernelSizes:strides:dilationRates:paddingValues:paddingStyle:",
        "descriptorWithKernelSizes:paddingStyle:",
    )


class MPSGraphStencilOpDescriptor(Descriptor):
    """For stencils."""

    _properties = _each("strides dilationRates", (1,) * 4) | {
        "reductionMode": sw.StencilReduction.SUM.value,
        "offsets": (0,) * 4,
        "explicitPadding": (0,) * 8,
        "boundaryMode": sw.PaddingMode.ZERO.value,
        "paddingStyle": _EXPLICIT,
        "paddingConstant": 0.0,
    }
    _factories = (
        "descriptorWithReductionMode:offsets:strides:dilationRates:explicitPadding:boundaryMode:"
        "paddingStyle:paddingConstant:",
        "descriptorWithOffsets:explicitPadding:",
        "descriptorWithExplicitPadding:",
        "descriptorWithPaddingStyle:",
    )

    def _made_with(self, values: Mapping[str, Any]) -> Self:
        if "offsets" in values:
            self.setPaddingStyle_(_EXPLICIT_OFFSET)
        return filled(self, **values)


class MPSGraphCreateSparseOpDescriptor(Descriptor):
    """For sparse tensors."""

    _properties = {"sparseStorageType": sw.SparseStorage.COO.value, "dataType": sw.float32.value}
    _factories = ("descriptorWithStorageType:dataType:",)

    def _made_with(self, values: Mapping[str, Any]) -> Self:
        return filled(self, sparseStorageType=values["storageType"], dataType=values["dataType"])


class MPSGraphFFTDescriptor(Descriptor):
    """For Fourier transforms."""

    _properties = _each("inverse roundToOddHermitean", False) | {"scalingMode": 0}
    _factories = ("descriptor",)


class MPSGraphRandomOpDescriptor(Descriptor):
    """For random tensors. The normal distributions have defaults of their own."""

    _properties = (
        _each("distribution minInteger samplingMethod", 0)
        | _each("min mean standardDeviation", 0.0)
        | {"dataType": sw.float32.value, "max": 1.0, "maxInteger": 2**31 - 1}
    )
    _factories = ("descriptorWithDistribution:dataType:",)

    def _made_with(self, values: Mapping[str, Any]) -> Self:
        if filled(self, **values).distribution():
            filled(self, min=-2, max=2, maxInteger=0, standardDeviation=1)
        return self


class MPSGraphSingleGateRNNDescriptor(Descriptor):
    """For a recurrent layer of one gate."""

    _properties = _DIRECTIONS | {"activation": sw.RNNActivation.RELU.value}
    _factories = ("descriptor",)


class MPSGraphLSTMDescriptor(Descriptor):
    """For an LSTM."""

    _properties = (
        _DIRECTIONS
        | _each("produceCell forgetGateLast", False)
        | _each("inputGateActivation forgetGateActivation outputGateActivation", _SIGMOID)
        | _each("cellGateActivation activation", _TANH)
    )
    _factories = ("descriptor",)


class MPSGraphGRUDescriptor(Descriptor):
    """For a GRU."""

    _properties = (
        _DIRECTIONS
        | _each("resetGateFirst resetAfter flipZ", False)
        | _each("updateGateActivation resetGateActivation", _SIGMOID)
        | {"outputGateActivation": _TANH}
    )
    _factories = ("descriptor",)
