import array
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from mps_inventory import assert_properties, checks
from mps_support import (
    Neuron,
    Parameters,
    batch_norm,
    buffer_of,
    floats,
    image_of,
    normalized,
    pixels_of,
    state_of,
    work,
)
from oracle import assert_close, normal, uniform

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc import MetalPerformanceShaders as MPS
from stitchwork.objc.mtl.devices import device_named

NAMES = "gamma", "beta", "mean", "variance"


class WithEpsilon(Parameters):
    def epsilon(self):
        return 0.25


def random_parameters(rng, channels):
    return {name: uniform(rng, 0.5, 2, channels) for name in NAMES}


def inference(x, gamma, beta, mean, variance, epsilon=0):
    return gamma * (x.astype(np.float64) - mean) / np.sqrt(variance + epsilon) + beta


@checks(
    "MPSCNNBatchNormalizationStatisticsGradient",
    "MPSCNNBatchNormalizationGradient",
    "MPSCNNBatchNormalizationState",
)
def test_a_training_step_matches_torch(device, rng):
    gpu, values = device_named(device), random_parameters(rng, 3)
    x, dy = normal(rng, 2, 4, 2, 5, 3)
    xs, dys, ys, dxs = (image_of(device, v) for v in (x, dy, 0 * x, 0 * x))
    statistics = MPS.MPSCNNBatchNormalizationStatistics.alloc().initWithDevice_(gpu)
    gradient_kernels = (
        MPS.MPSCNNBatchNormalizationStatisticsGradient,
        MPS.MPSCNNBatchNormalizationGradient,
    )

    for slope in 1, 0.1:
        neuron = Neuron.cnnNeuronDescriptorWithType_a_(MPS.MPSCNNNeuronTypeReLU, slope)
        norm = batch_norm(device, WithEpsilon(3, **values), None if slope == 1 else neuron)
        summing, gradient = (
            kernel.alloc().initWithDevice_(gpu)
            if slope == 1
            else kernel.alloc().initWithDevice_fusedNeuronDescriptor_(gpu, neuron)
            for kernel in gradient_kernels
        )
        state, batch = state_of(norm), xs.batchRepresentation()
        mean = state.mean()
        assert state.batchNormalization() is norm
        assert state.gradientForGamma() is state.gradientForBeta() is None
        with work(device) as commands:
            statistics.encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_(
                commands, batch, state
            )
            norm.encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_destinationImages_(
                commands, batch, state, ys.batchRepresentation()
            )
            summing.encodeBatchToCommandBuffer_sourceGradients_sourceImages_batchNormalizationState_(
                commands, [dys], [xs], state
            )
            if slope == 1:
                gradient.encodeToCommandBuffer_sourceGradient_sourceImage_batchNormalizationState_destinationGradient_(
                    commands, dys, xs, state, dxs
                )
            else:
                gradient.encodeBatchToCommandBuffer_sourceGradients_sourceImages_batchNormalizationState_destinationGradients_(
                    commands, (dys,), (xs,), state, (dxs,)
                )

        leaves = [
            torch.tensor(v).double().requires_grad_() for v in (x, values["gamma"], values["beta"])
        ]
        u = F.batch_norm(leaves[0].flatten(0, 2), None, None, *leaves[1:], training=True, eps=0.25)
        y = F.leaky_relu(u, slope).reshape(x.shape)
        y.backward(torch.tensor(dy).double())
        assert_close(pixels_of(ys), y.detach())
        found = pixels_of(dxs), floats(state.gradientForGamma()), floats(state.gradientForBeta())
        for actual, leaf in zip(found, leaves, strict=True):
            assert_close(actual, leaf.grad)
        assert state.mean() is mean
        assert_close(floats(mean), x.mean((0, 1, 2), np.float64))
        assert_close(floats(state.variance()), x.var((0, 1, 2), np.float64))

        state.reset()
        assert state.gradientForGamma() is None
        for name in NAMES:
            assert np.array_equal(floats(getattr(state, name)()), values[name])


@checks(
    "MPSCNNBatchNormalization",
    "MPSCNNNormalizationGammaAndBetaState",
    "MPSCNNNormalizationMeanAndVarianceState",
    "MPSState",
)
def test_inference_and_reloading(device, rng):
    x, old, new = normal(rng, 2, 2, 5, 3), random_parameters(rng, 3), random_parameters(rng, 3)
    source = Parameters(3, **old)
    norm = MPS.MPSCNNBatchNormalization.alloc().initWithDevice_dataSource_(
        device_named(device), source
    )
    assert source.lent is None
    assert batch_norm(device, WithEpsilon(3)).epsilon() == 0.25
    assert_properties(
        norm, "MPSCNNBatchNormalization", numberOfFeatureChannels=3, dataSource=source
    )
    norm.setEpsilon_(0.25)
    first_half, second_half = (
        {name: new[name] for name in NAMES[:2]},
        {name: new[name] for name in NAMES[2:]},
    )
    assert_close(normalized(device, norm, x), inference(x, **old, epsilon=0.25))

    source.values = new
    norm.reloadGammaAndBetaFromDataSource()
    assert_close(normalized(device, norm, x), inference(x, **old | first_half, epsilon=0.25))
    norm.reloadMeanAndVarianceFromDataSource()
    assert_close(normalized(device, norm, x), inference(x, **new, epsilon=0.25))

    gamma, beta, mean, variance = buffers = [buffer_of(device, old[name]) for name in NAMES]
    scaling = MPS.MPSCNNNormalizationGammaAndBetaState.alloc().initWithGamma_beta_(gamma, beta)
    moments = MPS.MPSCNNNormalizationMeanAndVarianceState.alloc().initWithMean_variance_(
        mean, variance
    )
    assert [scaling.gamma(), scaling.beta(), moments.mean(), moments.variance()] == buffers
    xs, *ys = (image_of(device, x) for _ in range(5))
    lasting = norm.resultStateForSourceImage_sourceStates_destinationImage_(xs, None, ys[0])
    with work(device) as commands:
        passing = (
            norm.temporaryResultStateForCommandBuffer_sourceImage_sourceStates_destinationImage_(
                commands, xs, None, ys[0]
            )
        )
        norm.reloadGammaAndBetaWithCommandBuffer_gammaAndBetaState_(commands, scaling)
        norm.encodeBatchToCommandBuffer_sourceImages_destinationImages_(commands, [xs], ys[:1])
        norm.reloadMeanAndVarianceWithCommandBuffer_meanAndVarianceState_(commands, moments)
        norm.encodeToCommandBuffer_sourceImage_destinationImage_(commands, xs, ys[1])
        norm.encodeToCommandBuffer_sourceImage_batchNormalizationState_destinationImage_(
            commands, xs, lasting, ys[2]
        )
        norm.encodeBatchToCommandBuffer_sourceImages_batchNormalizationState_destinationImages_(
            commands, [xs], passing, ys[3:]
        )
        lasting.synchronizeOnCommandBuffer_(commands)

    mixed = old | second_half  # A state keeps the mean and variance that it began with.
    for y, values in zip(ys, (mixed, old, mixed, mixed), strict=True):
        assert_close(pixels_of(y), inference(x, **values, epsilon=0.25))
    for state in lasting, scaling, moments:
        assert_properties(state, "MPSState", readCount=0)
    assert_properties(passing, "MPSState", isTemporary=True, readCount=1)


@checks("MPSCNNKernel")
def test_windows(device, rng):
    x, background = normal(rng, 1, 3, 4, 8), normal(rng, 1, 4, 5, 12)
    norm = batch_norm(device, Parameters(4))
    assert MPS.MPSRectNoClip == ((0, 0, 0), (2**64 - 1,) * 3)
    assert_properties(norm, "MPSCNNKernel", clipRect=MPS.MPSRectNoClip)
    clip = norm.clipRect()
    clip.origin.x, clip.origin.y, clip.size.width, clip.size.height = 1, 2, 3, -1
    norm.setClipRect_(clip)
    norm.setOffset_(MPS.MPSOffset(x=-1, y=1))
    norm.setSourceFeatureChannelOffset_(4)
    norm.setSourceFeatureChannelMaxCount_(3)
    norm.setDestinationFeatureChannelOffset_(8)

    for mode, padding in (
        (MPS.MPSImageEdgeModeZero, "constant"),
        (MPS.MPSImageEdgeModeClamp, "edge"),
    ):
        norm.setEdgeMode_(mode)
        expected = background.copy()
        expected[0, 2:, 1:4, 8:11] = np.pad(x[0, 1:, :2, 4:7], [(0, 0), (1, 0), (0, 0)], padding)
        assert_close(normalized(device, norm, x, background), expected)
    with pytest.raises(sw.ShapeError, match="multiple of 4"):
        norm.setSourceFeatureChannelOffset_(1)


@checks("MPSNNNeuronDescriptor")
def test_neurons(device, rng):
    usual = {"HardSigmoid": (0.2, 0.5, 0), "ReLUN": (1, 6, 0), "Logarithm": (1, 0, math.e)}
    for name, (a, b, c) in usual.items():
        kind = getattr(MPS, f"MPSCNNNeuronType{name}")
        neuron = Neuron.cnnNeuronDescriptorWithType_(kind)
        assert_properties(neuron, "MPSNNNeuronDescriptor", neuronType=kind, a=a, b=b, c=c)

    x, slopes = uniform(rng, -1, 1, 1, 2, 5, 3), np.float32([2, 3, 4])
    copied, shared = (
        Neuron.cnnNeuronPReLUDescriptorWithData_noCopy_(slopes, x) for x in (False, True)
    )
    assert copied.data() == slopes.tobytes()
    slopes += 1
    for neuron, expected in [
        (Neuron.cnnNeuronDescriptorWithType_a_(MPS.MPSCNNNeuronTypeTanH, 2), 2 * np.tanh(x)),
        (Neuron.cnnNeuronDescriptorWithType_a_b_(MPS.MPSCNNNeuronTypeLinear, 2, 3), 2 * x + 3),
        (
            Neuron.cnnNeuronDescriptorWithType_a_b_c_(MPS.MPSCNNNeuronTypePower, 2, 3, 4),
            (2 * x + 3) ** 4,
        ),
        (copied, np.where(x < 0, x * [2, 3, 4], x)),
        (shared, np.where(x < 0, x * [3, 4, 5], x)),
    ]:
        assert_close(normalized(device, batch_norm(device, Parameters(3), neuron), x), expected)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        np.float64,
        np.int32,
        MPS.NSArray.arrayWithArray_,
        lambda values: array.array("f", values),
        lambda values: np.float32(values).tobytes(),
        lambda values: MPS.NSData.dataWithData_(np.float32(values)),
        lambda values: buffer_of("cpu", np.float32(values)).contents(),
    ],
)
def test_floats_come_as_lists_or_buffers(form):
    for values in [2, 3], [2, 3, 4]:
        norm = batch_norm("cpu", Parameters(2, gamma=form(values)))
        assert floats(state_of(norm).gamma()).tolist() == [2, 3]

    source = Parameters(2, gamma=form([2]))
    with pytest.raises(sw.ShapeError, match="gamma has 1 values, too few"):
        batch_norm("cpu", source)
    assert source.lent is None


def test_mistakes_are_named():
    source = Parameters(1)
    norm = batch_norm("cpu", source)
    source.load = lambda: False
    with pytest.raises(kn.KernelError, match="'parameters' failed to load"):
        batch_norm("cpu", source)
    with pytest.raises(kn.KernelError, match=r"needs a method load\(\), and nil has none"):
        batch_norm("cpu", None)
    with pytest.raises(sw.ShapeError, match="count must be an integer of at least 1, not None"):
        batch_norm("cpu", Parameters(None))
    with pytest.raises(sw.DTypeError, match="beta must be a flat list of numbers"):
        batch_norm("cpu", Parameters(1, beta=[None]))
    image = image_of("cpu", np.zeros((1, 1, 1, 1)))
    with work("cpu") as commands:
        with pytest.raises(
            sw.GraphError, match="sources must be a list or an NSArray, not MPSImage"
        ):
            norm.encodeBatchToCommandBuffer_sourceImages_destinationImages_(
                commands, image, [image]
            )
        with pytest.raises(sw.GraphError, match="must be MPSCNNBatchNormalizationState, not nil"):
            norm.encodeToCommandBuffer_sourceImage_batchNormalizationState_destinationImage_(
                commands, image, None, image
            )
