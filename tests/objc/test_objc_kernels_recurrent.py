import numpy as np
import pytest
import torch
from mps_inventory import CLASSES, assert_properties, checks, setter_of
from mps_support import (
    FLOAT16,
    FLOAT32,
    Weights,
    buffer_of,
    floats,
    matrix_descriptor,
    matrix_of,
    values_of,
    weights_of,
    work,
)
from oracle import assert_close, normal

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc import MetalPerformanceShaders as MPS
from stitchwork.objc.mtl.devices import device_named

SIGMOID, TANH = MPS.MPSCNNNeuronTypeSigmoid, MPS.MPSCNNNeuronTypeTanH
STEPS, BATCH, INPUTS, HIDDEN = 3, 2, 4, 5
CHANNELS = {"inputFeatureChannels": INPUTS, "outputFeatureChannels": HIDDEN}

Inference, Training = MPS.MPSRNNMatrixInferenceLayer, MPS.MPSRNNMatrixTrainingLayer


def describe(kind, inputs=INPUTS):
    cls = getattr(MPS, f"MPS{kind}Descriptor")
    create = getattr(cls, f"create{kind}DescriptorWithInputFeatureChannels_outputFeatureChannels_")
    return create(inputs, HIDDEN)


def randomize(rng, descriptor):
    """Fills every source. Gives what computes a gate from its name and its operands by role."""
    entries = CLASSES[type(descriptor).__name__]["properties"]
    candidate = "cell" if isinstance(descriptor, MPS.MPSLSTMDescriptor) else "output"
    for name in (entry["name"] for entry in entries if "DataSource" in entry["type"]):
        values = normal(rng, HIDDEN, INPUTS if name.endswith("InputWeights") else HIDDEN) / 2
        neuron = TANH if name.startswith(candidate) else SIGMOID
        getattr(descriptor, setter_of(name))(weights_of(values, normal(rng, HIDDEN), neuron))
    descriptor.setUseFloat32Weights_(True)

    def gate(name, **operands):
        sources = {role: getattr(descriptor, f"{name}Gate{role}Weights")() for role in operands}
        total = sources["Input"].bias.astype(np.float64)
        for role, x in operands.items():
            w = sources[role].values
            total = total + (x * w if len(w) == 1 else x @ w.T)
        return np.tanh(total) if name == candidate else 1 / (1 + np.exp(-total))

    return gate


def sequence(device, values):
    return [matrix_of(device, step) for step in values]


def blank(device, columns=HIDDEN):
    return sequence(device, np.zeros((STEPS, BATCH, columns)))


def stacked(matrices):
    return np.stack([values_of(matrix) for matrix in matrices])


def batch_major(device, values):
    """One matrix for every step, the offsets that walk it, and a view of its `values`."""
    columns = values.shape[2]
    buffer = buffer_of(device, np.float32(values).swapaxes(0, 1))
    descriptor = matrix_descriptor(BATCH, columns, STEPS * columns * 4)
    matrix = MPS.MPSMatrix.alloc().initWithBuffer_descriptor_(buffer, descriptor)
    view = floats(buffer).reshape(BATCH, STEPS, columns).swapaxes(0, 1)
    return [matrix] * STEPS, [step * columns * 4 for step in range(STEPS)], view


def infer(device, descriptor, x):
    layer = Inference.alloc().initWithDevice_rnnDescriptor_(device_named(device), descriptor)
    ys = blank(device)
    with work(device) as commands:
        layer.encodeSequenceToCommandBuffer_sourceMatrices_destinationMatrices_recurrentInputState_recurrentOutputStates_(
            commands, sequence(device, x), ys, None, None
        )
    return stacked(ys)


def from_torch(module, suffix="_l0"):
    """A descriptor of one layer of an `nn.RNN` or an `nn.LSTM`."""
    w, u, b, b2 = (
        getattr(module, f"{name}{suffix}").detach().float().numpy()
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    is_lstm = isinstance(module, torch.nn.LSTM)
    descriptor = describe("LSTM" if is_lstm else "RNNSingleGate", w.shape[1])
    descriptor.setUseFloat32Weights_(True)
    descriptor.setLayerSequenceDirection_(int(suffix.endswith("reverse")))
    gates = ["InputGate", "ForgetGate", "CellGate", "OutputGate"] if is_lstm else [""]
    for k, gate in enumerate(gates):
        rows, neuron = (
            slice(k * HIDDEN, (k + 1) * HIDDEN),
            TANH if gate in ("CellGate", "") else SIGMOID,
        )
        getattr(descriptor, f"set{gate}InputWeights_")(weights_of(w[rows], (b + b2)[rows], neuron))
        getattr(descriptor, f"set{gate}RecurrentWeights_")(weights_of(u[rows]))
    return descriptor


def torch_layer(kind, **options):
    torch.manual_seed(0)
    return kind(INPUTS, HIDDEN, **options).double()


@checks("MPSLSTMDescriptor")
def test_lstm_with_peepholes(device, rng):
    descriptor, x = describe("LSTM"), normal(rng, STEPS, BATCH, INPUTS)
    assert_properties(descriptor, "MPSLSTMDescriptor")
    gate = randomize(rng, descriptor)
    descriptor.setCellToOutputNeuronType_(MPS.MPSCNNNeuronTypeExponential)
    descriptor.setCellToOutputNeuronParamA_(0.5)
    descriptor.setCellToOutputNeuronParamB_(-1)
    descriptor.setCellToOutputNeuronParamC_(3)

    for is_diagonal in False, True:
        descriptor.setMemoryWeightsAreDiagonal_(is_diagonal)
        for name in ("input", "forget", "cell", "output") if is_diagonal else ():
            getattr(descriptor, f"{name}GateMemoryWeights")().values = normal(rng, 1, HIDDEN)
        h = c = np.zeros((BATCH, HIDDEN))
        for step, y in zip(x, infer(device, descriptor, x), strict=True):
            i, f, m = (
                gate(g, Input=step, Recurrent=h, Memory=c) for g in ("input", "forget", "cell")
            )
            c = f * c + i * m
            h = gate("output", Input=step, Recurrent=h, Memory=c) * 3 ** (0.5 * c - 1)
            assert_close(y, h)


@checks("MPSGRUDescriptor")
def test_gru(device, rng):
    descriptor, x = describe("GRU"), normal(rng, STEPS, BATCH, INPUTS)
    assert_properties(descriptor, "MPSGRUDescriptor")
    gate = randomize(rng, descriptor)
    descriptor.setGatePnormValue_(2)
    descriptor.setFlipOutputGates_(True)

    h = np.zeros((BATCH, HIDDEN))
    for step, y in zip(x, infer(device, descriptor, x), strict=True):
        z, r = (gate(name, Input=step, Recurrent=h) for name in ("input", "recurrent"))
        h = np.sqrt(1 - z**2) * h + z * gate("output", Input=step, Recurrent=r * h, InputGate=z * h)
        assert_close(y, h)


@checks("MPSRNNDescriptor", "MPSRNNSingleGateDescriptor", MPSCNNConvolutionDataSource=Weights)
def test_single_gate_with_a_unit_transform_and_float16_weights(device, rng):
    descriptor, x = describe("RNNSingleGate"), normal(rng, STEPS, BATCH, HIDDEN)
    assert_properties(descriptor, "MPSRNNDescriptor", **CHANNELS)
    assert_properties(descriptor, "MPSRNNSingleGateDescriptor")
    u, bias = normal(rng, HIDDEN, HIDDEN), normal(rng, HIDDEN)
    descriptor.setInputFeatureChannels_(HIDDEN)
    descriptor.setUseLayerInputUnitTransformMode_(True)
    descriptor.setInputWeights_(weights_of(np.empty((0, 0)), bias.tolist(), TANH))

    for stored in u, u.astype(np.float16):
        descriptor.setRecurrentWeights_(source := weights_of(stored))
        h = np.zeros((BATCH, HIDDEN))
        for step, y in zip(x, infer(device, descriptor, x), strict=True):
            h = np.tanh(step + h @ u.astype(np.float16).T + bias)
            assert_close(y, h)

    source.load = lambda: False
    with pytest.raises(kn.KernelError, match="'weights' failed to load"):
        infer(device, descriptor, x)


@checks("MPSCNNConvolutionDescriptor")
def test_convolution_descriptors():
    cls = MPS.MPSCNNConvolutionDescriptor
    plain = cls.new()
    sized = cls.cnnConvolutionDescriptorWithKernelWidth_kernelHeight_inputFeatureChannels_outputFeatureChannels_(
        1, 2, INPUTS, HIDDEN
    )
    identity = plain.fusedNeuronDescriptor()
    assert identity is not sized.fusedNeuronDescriptor()
    sized.setNeuronType_parameterA_parameterB_(TANH, 2, 3)
    tanh = sized.fusedNeuronDescriptor()

    assert identity.neuronType() == MPS.MPSCNNNeuronTypeNone
    assert (tanh.neuronType(), tanh.a(), tanh.b()) == (TANH, 2, 3)
    assert_properties(plain, cls.__name__, fusedNeuronDescriptor=identity)
    extents = {"kernelWidth": 1, "kernelHeight": 2, **CHANNELS}
    assert_properties(sized, cls.__name__, fusedNeuronDescriptor=tanh, **extents)


def test_sources_must_fit_their_layer(rng):
    descriptor, source = describe("RNNSingleGate"), weights_of(normal(rng, INPUTS, HIDDEN))
    descriptor.setInputWeights_(source)
    with pytest.raises(sw.ShapeError, match="inputWeights needs 4 input and 5 output channels"):
        infer("cpu", descriptor, None)
    source.values, source.weights = source.values.T, lambda: bytes(79)
    with pytest.raises(sw.ShapeError, match=r"inputWeights.weights\(\) has 19 values"):
        infer("cpu", descriptor, None)
    source.dataType = lambda: MPS.MPSDataTypeUInt8
    with pytest.raises(sw.DTypeError, match="float16 or float32"):
        infer("cpu", descriptor, None)
    source.descriptor = MPS.MPSCNNConvolutionDescriptor.new
    with pytest.raises(sw.ShapeError, match="1 by 1"):
        infer("cpu", descriptor, None)


@checks("MPSRNNMatrixInferenceLayer", "MPSRNNRecurrentMatrixState")
def test_stacks_states_and_directions_match_torch(device, rng):
    gpu, x = device_named(device), normal(rng, 2 * STEPS, BATCH, INPUTS)
    lstm = torch_layer(torch.nn.LSTM, num_layers=2)
    stack = Inference.alloc().initWithDevice_rnnDescriptors_(
        gpu, [from_torch(lstm, f"_l{k}") for k in (0, 1)]
    )
    assert_properties(stack, Inference.__name__, numberOfLayers=2, **CHANNELS)
    first, (xs, x_offsets, _), (ys, y_offsets, second) = (
        blank(device),
        batch_major(device, x[STEPS:]),
        batch_major(device, np.zeros((STEPS, BATCH, HIDDEN))),
    )
    middle, states = MPS.NSMutableArray.array(), ["earlier"]
    with work(device) as commands:
        stack.encodeSequenceToCommandBuffer_sourceMatrices_destinationMatrices_recurrentInputState_recurrentOutputStates_(
            commands, sequence(device, x[:STEPS]), first, None, middle
        )
        stack.setStoreAllIntermediateStates_(True)
        stack.setRecurrentOutputIsTemporary_(True)
        stack.encodeSequenceToCommandBuffer_sourceMatrices_sourceOffsets_destinationMatrices_destinationOffsets_recurrentInputState_recurrentOutputStates_(
            commands, xs, x_offsets, ys, y_offsets, middle.lastObject(), states
        )

    with torch.no_grad():
        y, (h, c) = lstm(torch.tensor(x).double())
    assert_close(np.concatenate([stacked(first), second]), y)
    assert [state.isTemporary() for state in middle + states[1:]] == [False] + [True] * STEPS
    outputs = states[-1].getRecurrentOutputMatrixForLayerIndex_
    assert_close(stacked(map(outputs, (0, 1))), h)
    assert_close(stacked(map(states[-1].getMemoryCellMatrixForLayerIndex_, (0, 1))), c)
    assert outputs(0) is outputs(0) and outputs(2) is outputs(-1) is None

    rnn = torch_layer(torch.nn.RNN, bidirectional=True)
    forward, backward = from_torch(rnn), from_torch(rnn, "_l0_reverse")
    both = Inference.alloc().initWithDevice_rnnDescriptors_(gpu, (backward, forward))
    single = Inference.alloc().initWithDevice_rnnDescriptor_(gpu, forward)
    encode = both.encodeBidirectionalSequenceToCommandBuffer_sourceSequence_destinationForwardMatrices_destinationBackwardMatrices_
    apart, joined, states = [blank(device), blank(device)], blank(device, 2 * HIDDEN), []
    with work(device) as commands:
        encode(commands, xs := sequence(device, x[:STEPS]), *apart)
        both.setBidirectionalCombineMode_(MPS.MPSRNNBidirectionalCombineModeConcatenate)
        encode(commands, xs, joined, None)
        single.encodeSequenceToCommandBuffer_sourceMatrices_destinationMatrices_recurrentInputState_recurrentOutputStates_(
            commands, xs, first, None, states
        )

    y = rnn(torch.tensor(x[:STEPS]).double())[0].detach()
    assert_close(np.dstack([*map(stacked, apart)]), y)
    assert_close(stacked(joined), y)
    assert_close(stacked(first), y[..., :HIDDEN])
    assert states[0].getMemoryCellMatrixForLayerIndex_(0) is None


@checks("MPSRNNMatrixTrainingLayer", "MPSRNNMatrixTrainingState")
def test_training_in_chunks_matches_torch(device, rng):
    lstm, weights, sums = torch_layer(torch.nn.LSTM), [], MPS.NSMutableArray.array()
    layer = Training.alloc().initWithDevice_rnnDescriptor_trainableWeights_(
        device_named(device), from_torch(lstm), weights
    )
    assert_properties(layer, Training.__name__, **CHANNELS)
    layer.createWeightMatrices_(copies := [])
    layer.createWeightGradientMatrices_dataType_(sums, FLOAT32)
    layer.createWeightGradientMatrices_dataType_(halves := [], FLOAT16)
    assert [(x.dataType(), values_of(x).any()) for x in halves] == [(FLOAT16, False)] * 12
    for copy, matrix in zip(copies, weights, strict=True):
        values_of(copy)[...] += values_of(matrix)

    x, dy = normal(rng, 2 * STEPS, BATCH, INPUTS), normal(rng, 2 * STEPS, BATCH, HIDDEN)
    leaf = torch.tensor(x).double().requires_grad_()
    y = lstm(leaf)[0]
    y.backward(torch.tensor(dy).double())
    forward = layer.encodeForwardSequenceToCommandBuffer_sourceMatrices_sourceOffsets_destinationMatrices_destinationOffsets_trainingStates_recurrentInputState_recurrentOutputStates_weights_
    backward = layer.encodeGradientSequenceToCommandBuffer_forwardSources_forwardSourceOffsets_sourceGradients_sourceGradientOffsets_destinationGradients_destinationOffsets_weightGradients_trainingStates_recurrentInputState_recurrentOutputStates_weights_
    xs, dys, ys, dxs = (
        [batch_major(device, half) for half in np.split(values, 2)]
        for values in (x, dy, 0 * dy, 0 * x)
    )
    saved, states = [[], []], [None]
    layer.setTrainingStateIsTemporary_(True)
    with work(device) as commands:
        for k in 0, 1:
            forward(commands, *xs[k][:2], *ys[k][:2], saved[k], states[-1], states, copies)
        states = [None]
        for k in 1, 0:
            operands = *xs[k][:2], *dys[k][:2], *dxs[k][:2]
            backward(commands, *operands, sums, saved[k], states[-1], states, copies)
            layer.setAccumulateWeightGradients_(True)

    assert [(type(x), x.isTemporary()) for x in saved[0]] == [
        (MPS.MPSRNNMatrixTrainingState, True)
    ] * STEPS
    assert_close(np.concatenate([view for *_, view in ys]), y.detach())
    assert_close(np.concatenate([view for *_, view in dxs]), leaf.grad)

    # PyTorch's gates are blocks of rows, and its recurrent weights go to the right of the others.
    copy = layer.encodeCopyWeightsToCommandBuffer_weights_matrixId_matrix_copyFromWeightsToMatrix_matrixOffset_
    blocks = {
        getattr(MPS, f"MPSRNNMatrixIdLSTM{gate}Gate{role}Weights"): (k * HIDDEN, column, 0)
        for k, gate in enumerate(["Input", "Forget", "Memory", "Output"])
        for role, column in [("Input", 0), ("Recurrent", INPUTS)]
    }
    table = matrix_of(device, np.zeros((4 * HIDDEN, INPUTS + HIDDEN)))
    with work(device) as commands:
        for matrix_id, origin in blocks.items():
            copy(commands, sums, matrix_id, table, True, MPS.MTLOriginMake(*origin))
    assert_close(values_of(table), torch.hstack([lstm.weight_ih_l0.grad, lstm.weight_hh_l0.grad]))

    lstm, saved = torch_layer(torch.nn.LSTM), []
    with torch.no_grad():
        lstm.weight_ih_l0[...], lstm.weight_hh_l0[...] = torch.tensor(values_of(table)).split(
            [INPUTS, HIDDEN], 1
        )
    xs, ys, dxs = sequence(device, x[:STEPS]), blank(device), blank(device, INPUTS)
    with work(device) as commands:
        for matrix_id, origin in blocks.items():
            copy(commands, weights, matrix_id, table, False, origin)
        layer.encodeForwardSequenceToCommandBuffer_sourceMatrices_destinationMatrices_trainingStates_weights_(
            commands, xs, ys, saved, weights
        )
        layer.encodeGradientSequenceToCommandBuffer_forwardSources_sourceGradients_destinationGradients_weightGradients_trainingStates_weights_(
            commands, xs, sequence(device, dy[:STEPS]), dxs, None, saved, weights
        )
        with pytest.raises(sw.GraphError, match="training states must be a list"):
            forward(commands, xs, None, ys, None, None, None, None, copies)
        with pytest.raises(kn.KernelError, match="has no LSTM_INPUT_GATE_MEMORY_WEIGHTS"):
            copy(
                commands,
                weights,
                MPS.MPSRNNMatrixIdLSTMInputGateMemoryWeights,
                table,
                True,
                (0, 0, 0),
            )

    y = lstm(leaf[:STEPS])[0]
    assert_close(stacked(ys), y.detach())
    assert_close(
        stacked(dxs), torch.autograd.grad(y, leaf, torch.tensor(dy[:STEPS]).double())[0][:STEPS]
    )
