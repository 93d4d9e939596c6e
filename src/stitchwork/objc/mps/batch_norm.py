"""The four kernels of batch normalization, and their states."""

from __future__ import annotations

from typing import Any, Self, TypeAlias

from stitchwork import kernels as kn
from stitchwork.objc.bridge.coders import NSCoder
from stitchwork.objc.bridge.objects import expect, expect_unsigned
from stitchwork.objc.bridge.wrappers import Wrapper
from stitchwork.objc.mps.archiving import MPSKernel
from stitchwork.objc.mps.images import MPSImage
from stitchwork.objc.mps.neurons import MPSNNNeuronDescriptor, as_neuron
from stitchwork.objc.mps.sources import ask, floats_at, loaded
from stitchwork.objc.mps.states import MPSState
from stitchwork.objc.mps.windows import MPSCNNKernel
from stitchwork.objc.mtl.commands import MTLCommandBuffer, as_commands
from stitchwork.objc.mtl.devices import MTLBuffer, MTLDevice, buffer_over, name_of

Batch: TypeAlias = list[MPSImage]

_SOURCE_KEY = "MPSCNNBatchNormalizationDataSource"


class MPSCNNBatchNormalizationState(MPSState):
    """A batch's statistics and parameter gradients, in buffers with one float32 per channel."""

    _native: kn.BatchNormState
    _kernel: MPSCNNBatchNormalization

    def batchNormalization(self) -> MPSCNNBatchNormalization:
        return self._kernel

    def gamma(self) -> MTLBuffer:
        return buffer_over(self._native.gamma)

    def beta(self) -> MTLBuffer:
        return buffer_over(self._native.beta)

    def mean(self) -> MTLBuffer:
        return buffer_over(self._native.mean)

    def variance(self) -> MTLBuffer:
        return buffer_over(self._native.variance)

    def gradientForGamma(self) -> MTLBuffer | None:
        return None if (sums := self._native.gamma_gradient) is None else buffer_over(sums)

    def gradientForBeta(self) -> MTLBuffer | None:
        return None if (sums := self._native.beta_gradient) is None else buffer_over(sums)

    def reset(self) -> None:
        self._native.reset()


State: TypeAlias = MPSCNNBatchNormalizationState


class _Pair(MPSState):
    def _holding(self, *buffers: MTLBuffer) -> Self:
        self._buffers = [expect(buffer, MTLBuffer, "each parameter") for buffer in buffers]
        self._native = kn.State(temporary=False)
        return self

    @classmethod
    def _buffers_of(cls, state: Any) -> list[kn.Buffer]:
        return [buffer._native for buffer in expect(state, cls, "the state")._buffers]


class MPSCNNNormalizationGammaAndBetaState(_Pair):
    """New parameters for a kernel to reload."""

    def initWithGamma_beta_(self, gamma: MTLBuffer, beta: MTLBuffer) -> Self:
        return self._holding(gamma, beta)

    def gamma(self) -> MTLBuffer:
        return self._buffers[0]

    def beta(self) -> MTLBuffer:
        return self._buffers[1]


class MPSCNNNormalizationMeanAndVarianceState(_Pair):
    """New statistics for a kernel to reload."""

    def initWithMean_variance_(self, mean: MTLBuffer, variance: MTLBuffer) -> Self:
        return self._holding(mean, variance)

    def mean(self) -> MTLBuffer:
        return self._buffers[0]

    def variance(self) -> MTLBuffer:
        return self._buffers[1]


class MPSCNNBatchNormalizationStatistics(MPSCNNKernel):
    """Finds each channel's mean and biased variance."""

    _native_class = kn.BatchNormStatistics

    def initWithDevice_(self, device: MTLDevice) -> Self:
        self._native = kn.BatchNormStatistics(device=name_of(device))
        return self

    def encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_(
        self, commands: MTLCommandBuffer, sources: Batch, state: State
    ) -> None:
        self._native.encode(as_commands(commands), *_batches(sources=sources), _state(state))


class MPSCNNBatchNormalization(MPSCNNKernel):
    """Normalizes by a state's mean and variance, or without one by its own."""

    _native: kn.BatchNorm
    _native_class = kn.BatchNorm
    _getters = {"numberOfFeatureChannels": "channels"}
    _settings = {"epsilon": "epsilon"}

    def initWithDevice_dataSource_(self, device: MTLDevice, source: Any) -> Self:
        return self.initWithDevice_dataSource_fusedNeuronDescriptor_(device, source, None)

    def initWithDevice_dataSource_fusedNeuronDescriptor_(
        self, device: MTLDevice, source: Any, neuron: MPSNNNeuronDescriptor | None
    ) -> Self:
        values = _read(source, "gamma", "beta", "mean", "variance")
        self._native = kn.BatchNorm(values, neuron=as_neuron(neuron), device=name_of(device))
        self._data_source = source
        return self

    def dataSource(self) -> Any:
        return self._data_source

    def resultStateForSourceImage_sourceStates_destinationImage_(
        self, source: MPSImage, states: Any, destination: MPSImage
    ) -> State:
        """A state depends on the kernel alone."""
        return self._new_state(temporary=False)

    def temporaryResultStateForCommandBuffer_sourceImage_sourceStates_destinationImage_(
        self, commands: MTLCommandBuffer, source: MPSImage, states: Any, destination: MPSImage
    ) -> State:
        return self._new_state(temporary=True)

    def encodeToCommandBuffer_sourceImage_destinationImage_(
        self, commands: MTLCommandBuffer, source: MPSImage, destination: MPSImage
    ) -> None:
        self._encode(commands, [source], [destination])

    def encodeBatchToCommandBuffer_sourceImages_destinationImages_(
        self, commands: MTLCommandBuffer, sources: Batch, destinations: Batch
    ) -> None:
        self._encode(commands, sources, destinations)

    def encodeToCommandBuffer_sourceImage_batchNormalizationState_destinationImage_(
        self, commands: MTLCommandBuffer, source: MPSImage, state: State, destination: MPSImage
    ) -> None:
        self._encode(commands, [source], [destination], _state(state))

    def encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_destinationImages_(
        self, commands: MTLCommandBuffer, sources: Batch, state: State, destinations: Batch
    ) -> None:
        self._encode(commands, sources, destinations, _state(state))

    def reloadGammaAndBetaFromDataSource(self) -> None:
        self._native.data_source = _read(self._data_source, "gamma", "beta")
        self._native.reload_gamma_and_beta()

    def reloadMeanAndVarianceFromDataSource(self) -> None:
        self._native.data_source = _read(self._data_source, "mean", "variance")
        self._native.reload_mean_and_variance()

    def reloadGammaAndBetaWithCommandBuffer_gammaAndBetaState_(
        self, commands: MTLCommandBuffer, state: MPSCNNNormalizationGammaAndBetaState
    ) -> None:
        buffers = MPSCNNNormalizationGammaAndBetaState._buffers_of(state)
        self._native.encode_reload_gamma_and_beta(as_commands(commands), *buffers)

    def reloadMeanAndVarianceWithCommandBuffer_meanAndVarianceState_(
        self, commands: MTLCommandBuffer, state: MPSCNNNormalizationMeanAndVarianceState
    ) -> None:
        buffers = MPSCNNNormalizationMeanAndVarianceState._buffers_of(state)
        self._native.encode_reload_mean_and_variance(as_commands(commands), *buffers)

    def encodeWithCoder_(self, coder: NSCoder) -> None:
        super().encodeWithCoder_(coder)
        if coder._can_code(type(self._data_source)):
            coder.encodeObject_forKey_(self._data_source, _SOURCE_KEY)

    def initWithCoder_device_(self, coder: NSCoder, device: MTLDevice) -> Self | None:
        if super().initWithCoder_device_(coder, device) is None:
            return None
        if coder.containsValueForKey_(_SOURCE_KEY):
            self._data_source = coder.decodeObjectForKey_(_SOURCE_KEY)
        else:
            self._data_source = _RestoredSource._around(self._native.data_source)
        return None if self._data_source is None else self

    def copyWithZone_device_(self, zone: object, device: MTLDevice | None) -> Self:
        twin = super().copyWithZone_device_(zone, device)
        if hasattr(self._data_source, "copyWithZone_device_"):
            twin._data_source = self._data_source.copyWithZone_device_(zone, twin.device())
        return twin

    def _new_state(self, temporary: bool) -> State:
        state = MPSCNNBatchNormalizationState._around(self._native.new_state(temporary=temporary))
        state._kernel = self
        return state

    def _encode(
        self,
        commands: MTLCommandBuffer,
        sources: Batch,
        destinations: Batch,
        state: kn.BatchNormState | None = None,
    ) -> None:
        xs, ys = _batches(sources=sources, destinations=destinations)
        self._native.encode(as_commands(commands), xs, ys, state)


class _GradientKernel(MPSKernel):
    def initWithDevice_(self, device: MTLDevice) -> Self:
        return self.initWithDevice_fusedNeuronDescriptor_(device, None)

    def initWithDevice_fusedNeuronDescriptor_(
        self, device: MTLDevice, neuron: MPSNNNeuronDescriptor | None
    ) -> Self:
        self._native = self._native_class(neuron=as_neuron(neuron), device=name_of(device))
        return self


class MPSCNNBatchNormalizationStatisticsGradient(_GradientKernel):
    """Sums the gradients for gamma and beta into a state."""

    _native_class = kn.BatchNormStatisticsGradient

    def encodeBatchToCommandBuffer_sourceGradients_sourceImages_batchNormalizationState_(
        self, commands: MTLCommandBuffer, gradients: Batch, sources: Batch, state: State
    ) -> None:
        batches = _batches(gradients=gradients, sources=sources)
        self._native.encode(as_commands(commands), *batches, _state(state))


class MPSCNNBatchNormalizationGradient(_GradientKernel):
    """Computes the gradient for the normalization's inputs."""

    _native_class = kn.BatchNormGradient

    def encodeToCommandBuffer_sourceGradient_sourceImage_batchNormalizationState_destinationGradient_(  # noqa: E501
        self, commands: MTLCommandBuffer, dy: MPSImage, x: MPSImage, state: State, dx: MPSImage
    ) -> None:
        batches = _batches(gradients=[dy], sources=[x], destinations=[dx])
        self._native.encode(as_commands(commands), *batches, _state(state))

    def encodeBatchToCommandBuffer_sourceGradients_sourceImages_batchNormalizationState_destinationGradients_(  # noqa: E501
        self, commands: MTLCommandBuffer, dys: Batch, xs: Batch, state: State, dxs: Batch
    ) -> None:
        batches = _batches(gradients=dys, sources=xs, destinations=dxs)
        self._native.encode(as_commands(commands), *batches, _state(state))


class _RestoredSource(Wrapper):
    """Stands in for a data source that had no coding methods, with the kernel's values."""

    _getters = {
        "numberOfFeatureChannels": "channels",
        **{name: name for name in ("gamma", "beta", "mean", "variance", "epsilon", "label")},
    }

    def load(self) -> bool:
        return True

    def purge(self) -> None:
        """It keeps its values."""


def _read(source: Any, *parameters: str) -> kn.BatchNormSource:
    with loaded(source):
        channels = expect_unsigned(ask(source, "numberOfFeatureChannels"), "the channel count", 1)
        values = kn.BatchNormSource(channels)
        values.label = ask(source, "label", None)
        values.epsilon = ask(source, "epsilon", values.epsilon)
        for name in parameters:
            if (pointer := ask(source, name)) is not None:
                setattr(values, name, floats_at(pointer, (channels,), name))
    return values


def _batches(**batches: Batch) -> list[list[kn.Image]]:
    return [MPSImage._each_unwrapped(batch, f"the {what}") for what, batch in batches.items()]


def _state(state: State) -> kn.BatchNormState:
    return expect(state, MPSCNNBatchNormalizationState, "the state")._native
