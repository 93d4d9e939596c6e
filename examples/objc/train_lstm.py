"""Teach an LSTM to repeat what it saw three steps earlier, with MPS's training layer.

The layer's lists of weights are opaque, so each step copies the weights in, and their gradients
out, by matrix id. MPS has no loss for sequences, so NumPy does that and the update.

python -m stitchwork.objc examples/objc/train_lstm.py
"""

import Foundation
import Metal
import MetalPerformanceShaders as MPS
import numpy as np

STEPS, BATCH, INPUTS, HIDDEN = 12, 32, 2, 24
DELAY = 3
UPDATES, LEARNING_RATE, MOMENTUM = 250, 4.0, 0.9

GATES = {"Input": "Input", "Forget": "Forget", "Cell": "Memory", "Output": "Output"}
"""A descriptor's name for each gate, and that of the matrix ids."""
SHAPES = {
    "InputWeights": (HIDDEN, INPUTS),
    "RecurrentWeights": (HIDDEN, HIDDEN),
    "BiasTerms": (1, HIDDEN),
}


class Zeros:
    """A data source. It says that a matrix exists, and which neuron its gate has."""

    def __init__(self, inputs, neuron):
        self.inputs, self.neuron = inputs, neuron

    def descriptor(self):
        descriptor = MPS.MPSCNNConvolutionDescriptor.cnnConvolutionDescriptorWithKernelWidth_kernelHeight_inputFeatureChannels_outputFeatureChannels_(
            1, 1, self.inputs, HIDDEN
        )
        descriptor.setNeuronType_parameterA_parameterB_(self.neuron, 1, 1)
        return descriptor

    def dataType(self):
        return MPS.MPSDataTypeFloat32

    def weights(self):
        return np.zeros((HIDDEN, self.inputs), np.float32)

    def biasTerms(self):
        return None

    def label(self):
        return "zeros"

    def load(self):
        return True

    def purge(self):
        pass


def describe_lstm():
    lstm = (
        MPS.MPSLSTMDescriptor.createLSTMDescriptorWithInputFeatureChannels_outputFeatureChannels_(
            INPUTS, HIDDEN
        )
    )
    lstm.setUseFloat32Weights_(True)
    for gate in GATES:
        neuron = MPS.MPSCNNNeuronTypeTanH if gate == "Cell" else MPS.MPSCNNNeuronTypeSigmoid
        getattr(lstm, f"set{gate}GateInputWeights_")(Zeros(INPUTS, neuron))
        getattr(lstm, f"set{gate}GateRecurrentWeights_")(Zeros(HIDDEN, MPS.MPSCNNNeuronTypeNone))
    return lstm


class Matrices:
    """Matrices of one shape in one buffer, which NumPy sees as `values`."""

    def __init__(self, device, count, rows, columns):
        size = rows * columns * 4
        buffer = device.newBufferWithLength_options_(
            count * size, Metal.MTLResourceStorageModeShared
        )
        descriptor = MPS.MPSMatrixDescriptor.matrixDescriptorWithRows_columns_rowBytes_dataType_(
            rows, columns, columns * 4, MPS.MPSDataTypeFloat32
        )
        self.matrices = [
            MPS.MPSMatrix.alloc().initWithBuffer_offset_descriptor_(buffer, k * size, descriptor)
            for k in range(count)
        ]
        memory = buffer.contents().as_buffer(buffer.length())
        self.values = np.frombuffer(memory, np.float32).reshape(count, rows, columns)


def finish(commands):
    commands.commit()
    commands.waitUntilCompleted()
    if commands.error():
        raise SystemExit(commands.error().localizedDescription())


def main():
    device, rng = Metal.MTLCreateSystemDefaultDevice(), np.random.default_rng(0)
    queue, origin = device.newCommandQueue(), Metal.MTLOriginMake(0, 0, 0)
    weights, gradients = Foundation.NSMutableArray.array(), Foundation.NSMutableArray.array()
    layer = MPS.MPSRNNMatrixTrainingLayer.alloc().initWithDevice_rnnDescriptor_trainableWeights_(
        device, describe_lstm(), weights
    )
    layer.createWeightGradientMatrices_dataType_(gradients, MPS.MPSDataTypeFloat32)
    copy = layer.encodeCopyWeightsToCommandBuffer_weights_matrixId_matrix_copyFromWeightsToMatrix_matrixOffset_

    # For each id: the weights, their gradient and their velocity.
    parameters = {
        getattr(MPS, f"MPSRNNMatrixIdLSTM{gate}Gate{role}"): Matrices(device, 3, *shape)
        for gate in GATES.values()
        for role, shape in SHAPES.items()
    }
    for parameter in parameters.values():
        parameter.values[0] = rng.normal(0, 0.3, parameter.values[0].shape)
    x, y, dy = (Matrices(device, STEPS, BATCH, columns) for columns in (INPUTS, HIDDEN, HIDDEN))

    for update in range(UPDATES + 1):
        x.values[...] = rng.uniform(-0.5, 0.5, x.values.shape)
        commands, saved = queue.commandBuffer(), []
        for matrix_id, parameter in parameters.items():
            copy(commands, weights, matrix_id, parameter.matrices[0], False, origin)
        layer.encodeForwardSequenceToCommandBuffer_sourceMatrices_destinationMatrices_trainingStates_weights_(
            commands, x.matrices, y.matrices, saved, weights
        )
        finish(commands)

        # The first outputs are the answer, and the others are the LSTM's to use.
        error = y.values[DELAY:, :, :INPUTS] - x.values[:-DELAY]
        dy.values[DELAY:, :, :INPUTS] = 2 * error / error.size
        if update % 50 == 0:
            print(f"update {update:3} on {device.name()}: loss {np.mean(error**2):.5f}")

        commands = queue.commandBuffer()
        layer.encodeGradientSequenceToCommandBuffer_forwardSources_sourceGradients_destinationGradients_weightGradients_trainingStates_weights_(
            commands, x.matrices, dy.matrices, None, gradients, saved, weights
        )
        for matrix_id, parameter in parameters.items():
            copy(commands, gradients, matrix_id, parameter.matrices[1], True, origin)
        finish(commands)

        for values, gradient, velocity in (parameter.values for parameter in parameters.values()):
            velocity[...] = MOMENTUM * velocity - LEARNING_RATE * gradient
            values += velocity


if __name__ == "__main__":
    main()
