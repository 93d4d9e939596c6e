"""What describes a recurrent layer and its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc.bridge.data_types import as_dtype
from stitchwork.objc.bridge.objects import NSObject, expect, expect_unsigned
from stitchwork.objc.bridge.wrappers import Described, filled
from stitchwork.objc.mps.neurons import MPSNNNeuronDescriptor, as_neuron
from stitchwork.objc.mps.sources import ask, floats_at, loaded

_CHANNELS = dict.fromkeys(["inputFeatureChannels", "outputFeatureChannels"])


class MPSCNNConvolutionDescriptor(NSObject):
    """The extents of a data source's weights, and its neuron."""

    _properties = {
        **_CHANNELS,
        **{"kernelWidth": 3, "kernelHeight": 3, "strideInPixelsX": 1, "strideInPixelsY": 1},
        "fusedNeuronDescriptor": None,
    }

    @classmethod
    def cnnConvolutionDescriptorWithKernelWidth_kernelHeight_inputFeatureChannels_outputFeatureChannels_(  # noqa: E501
        cls, width: int, height: int, inputs: int, outputs: int
    ) -> Self:
        return filled(_sized(cls, inputs, outputs), kernelWidth=width, kernelHeight=height)

    def init(self) -> Self:
        return filled(self, fusedNeuronDescriptor=MPSNNNeuronDescriptor.new())

    def setNeuronType_parameterA_parameterB_(self, kind: int, a: float, b: float) -> None:
        neuron = MPSNNNeuronDescriptor.cnnNeuronDescriptorWithType_a_b_(kind, a, b)
        self.setFusedNeuronDescriptor_(neuron)


class MPSRNNDescriptor(NSObject):
    """What all layers have. A gate takes its bias and its neuron from its input weights' source."""

    _properties = {
        **_CHANNELS,
        "useLayerInputUnitTransformMode": False,
        "useFloat32Weights": False,
        "layerSequenceDirection": 0,
    }
    _native_class: ClassVar[type[kn.RNNDescriptor]] = kn.RNNDescriptor
    _sources: ClassVar[Mapping[str, None]] = {}

    def _options(self) -> dict[str, Any]:
        return {}


class MPSRNNSingleGateDescriptor(MPSRNNDescriptor):
    """See `kernels.SingleGateDescriptor`."""

    _native_class = kn.SingleGateDescriptor
    _properties = _sources = dict.fromkeys(["inputWeights", "recurrentWeights"])

    @classmethod
    def createRNNSingleGateDescriptorWithInputFeatureChannels_outputFeatureChannels_(
        cls, inputs: int, outputs: int
    ) -> Self:
        return _sized(cls, inputs, outputs)


class MPSLSTMDescriptor(MPSRNNDescriptor):
    """See `kernels.LSTMDescriptor`, whose memory gate is the cell gate here."""

    _native_class = kn.LSTMDescriptor
    _sources = dict.fromkeys(
        f"{gate}Gate{role}Weights"
        for gate in ("input", "forget", "cell", "output")
        for role in ("Input", "Recurrent", "Memory")
    )
    _properties = {
        **_sources,
        "memoryWeightsAreDiagonal": False,
        "cellToOutputNeuronType": kn.NeuronType.TANH.value,
        **{f"cellToOutputNeuronParam{name}": 1.0 for name in "ABC"},
    }

    @classmethod
    def createLSTMDescriptorWithInputFeatureChannels_outputFeatureChannels_(
        cls, inputs: int, outputs: int
    ) -> Self:
        return _sized(cls, inputs, outputs)

    def _options(self) -> dict[str, Any]:
        a, b, c = (getattr(self, f"cellToOutputNeuronParam{name}")() for name in "ABC")
        return {
            "memory_weights_are_diagonal": self.memoryWeightsAreDiagonal(),
            "cell_to_output_neuron": kn.Neuron(self.cellToOutputNeuronType(), a, b, c),
        }


class MPSGRUDescriptor(MPSRNNDescriptor):
    """See `kernels.GRUDescriptor`."""

    _native_class = kn.GRUDescriptor
    _sources = dict.fromkeys(
        f"{gate}Gate{role}Weights"
        for gate in ("input", "recurrent", "output")
        for role in ("Input", "Recurrent")
    ) | {"outputGateInputGateWeights": None}
    _properties = {**_sources, "gatePnormValue": 1.0, "flipOutputGates": False}

    @classmethod
    def createGRUDescriptorWithInputFeatureChannels_outputFeatureChannels_(
        cls, inputs: int, outputs: int
    ) -> Self:
        return _sized(cls, inputs, outputs)

    def _options(self) -> dict[str, Any]:
        return {"p_norm": self.gatePnormValue(), "flip_output_gates": self.flipOutputGates()}


def _sized(cls: type[Described], inputs: int, outputs: int) -> Described:
    return filled(cls.new(), inputFeatureChannels=inputs, outputFeatureChannels=outputs)


def as_descriptor(descriptor: MPSRNNDescriptor) -> kn.RNNDescriptor:
    """With a copy of what each data source holds now."""
    expect(descriptor, MPSRNNDescriptor, "the descriptor")
    inputs, outputs = (expect_unsigned(getattr(descriptor, name)(), name, 1) for name in _CHANNELS)
    layer = descriptor._native_class(
        inputs,
        outputs,
        unit_input_transform=descriptor.useLayerInputUnitTransformMode(),
        float32_weights=descriptor.useFloat32Weights(),
        direction=descriptor.layerSequenceDirection(),
        **descriptor._options(),
    )
    for name in descriptor._sources:
        if (source := getattr(descriptor, name)()) is not None:
            ours = re.sub("(?=[A-Z])", "_", name).lower().replace("cell_", "memory_")
            with loaded(source):
                setattr(layer, ours, _read(source, name, layer))
    return layer


def _read(source: Any, name: str, layer: kn.RNNDescriptor) -> kn.WeightSource:
    described = expect(
        ask(source, "descriptor"), MPSCNNConvolutionDescriptor, f"{name}.descriptor()"
    )
    read, outputs = kn.WeightSource(), layer.output_channels
    shape: tuple[int, ...] = outputs, outputs
    if name.lower().endswith("inputweights"):
        read.neuron = as_neuron(described.fusedNeuronDescriptor())
        if (bias := ask(source, "biasTerms")) is not None:
            read.bias = floats_at(bias, (outputs,), f"{name}.biasTerms()")
        if layer.unit_input_transform:
            return read
        shape = outputs, layer.input_channels
    if (described.kernelWidth(), described.kernelHeight()) != (1, 1):
        raise sw.ShapeError(f"the descriptor of {name} must have a kernel of 1 by 1")
    stated = described.outputFeatureChannels(), described.inputFeatureChannels()
    if name.endswith("MemoryWeights") and getattr(layer, "memory_weights_are_diagonal", False):
        shape = (outputs,)  # Apple leaves open how a descriptor states a diagonal.
    elif stated != shape:
        raise sw.ShapeError(
            f"{name} needs {shape[1]} input and {shape[0]} output channels, and its descriptor has"
            f" {stated[1]} and {stated[0]}"
        )
    if (dtype := as_dtype(ask(source, "dataType"))) not in (sw.float16, sw.float32):
        raise sw.DTypeError(f"{name} must be float16 or float32, not {dtype}")
    read.weights = floats_at(ask(source, "weights"), shape, f"{name}.weights()", dtype)
    return read
