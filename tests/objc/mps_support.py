"""What the tests of MPS's kernels in PyObjC's spelling share."""

from contextlib import contextmanager

import numpy as np

from stitchwork.objc import MetalPerformanceShaders as MPS
from stitchwork.objc.mtl.devices import device_named

FLOAT16, FLOAT32 = MPS.MPSDataTypeFloat16, MPS.MPSDataTypeFloat32
DTYPES = {FLOAT16: np.dtype("float16"), FLOAT32: np.dtype("float32")}
HWC = MPS.MPSDataLayoutHeightxWidthxFeatureChannels
Neuron = MPS.MPSNNNeuronDescriptor


@contextmanager
def work(device):
    """A command buffer that has completed when the block ends."""
    commands = device_named(device).newCommandQueue().commandBuffer()
    yield commands
    commands.commit()
    commands.waitUntilCompleted()
    assert commands.error() is None


def buffer_of(device, values):
    return device_named(device).newBufferWithBytes_length_options_(values, values.nbytes, 0)


def floats(buffer):
    return np.frombuffer(buffer.contents().as_buffer(buffer.length()), np.float32)


def matrix_descriptor(rows, columns, row_bytes=None, data_type=FLOAT32):
    return MPS.MPSMatrixDescriptor.matrixDescriptorWithRows_columns_rowBytes_dataType_(
        rows, columns, row_bytes or columns * DTYPES[data_type].itemsize, data_type
    )


def matrix_of(device, values):
    buffer = buffer_of(device, np.asarray(values, np.float32))
    return MPS.MPSMatrix.alloc().initWithBuffer_descriptor_(
        buffer, matrix_descriptor(*values.shape)
    )


def values_of(matrix):
    """In place."""
    buffer, dtype = matrix.data(), DTYPES[matrix.dataType()]
    shape, strides = (matrix.rows(), matrix.columns()), (matrix.rowBytes(), dtype.itemsize)
    memory = buffer.contents().as_buffer(buffer.length())
    return np.ndarray(shape, dtype, memory, matrix.offset(), strides)


def image_of(device, values):
    """Of `[count, height, width, channels]`."""
    count, height, width, channels = values.shape
    descriptor = (
        MPS.MPSImageDescriptor.imageDescriptorWithChannelFormat_width_height_featureChannels_(
            MPS.MPSImageFeatureChannelFormatFloat32, width, height, channels
        )
    )
    descriptor.setNumberOfImages_(count)
    image = MPS.MPSImage.alloc().initWithDevice_imageDescriptor_(device_named(device), descriptor)
    for index, pixels in enumerate(values):
        image.writeBytes_dataLayout_imageIndex_(pixels.astype(np.float32), HWC, index)
    return image


def pixels_of(image):
    shape = image.numberOfImages(), image.height(), image.width(), image.featureChannels()
    values = np.empty(shape, np.float32)
    for index, pixels in enumerate(values):
        image.readBytes_dataLayout_imageIndex_(pixels, HWC, index)
    return values


class Parameters:
    """A data source for batch norm with only the required methods. It lends while it is loaded."""

    def __init__(self, channels, **values):
        self.channels, self.values, self.lent = channels, values, None

    def load(self):
        self.lent = self.values
        return True

    def purge(self):
        self.lent = None

    def label(self):
        return "parameters"

    def numberOfFeatureChannels(self):
        return self.channels

    def gamma(self):
        return self.lent.get("gamma")

    def beta(self):
        return self.lent.get("beta")

    def mean(self):
        return self.lent.get("mean")

    def variance(self):
        return self.lent.get("variance")


class Weights(MPS.NSObject):
    """A convolution data source. A purge spoils what it has lent."""

    def initWithValues_bias_neuron_(self, values, bias, neuron):
        self.values, self.bias, self.neuron = values, bias, neuron
        return self

    def load(self):
        self.lent = self.values.copy()
        return True

    def purge(self):
        self.lent[...] = np.nan

    def label(self):
        return "weights"

    def dataType(self):
        return FLOAT16 if self.values.dtype == np.float16 else FLOAT32

    def descriptor(self):
        outputs, inputs = self.values.shape
        descriptor = MPS.MPSCNNConvolutionDescriptor.cnnConvolutionDescriptorWithKernelWidth_kernelHeight_inputFeatureChannels_outputFeatureChannels_(
            1, 1, inputs, outputs
        )
        descriptor.setNeuronType_parameterA_parameterB_(self.neuron, 1, 1)
        return descriptor

    def weights(self):
        return self.lent.data.cast("B")

    def biasTerms(self):
        return self.bias


def weights_of(values, bias=None, neuron=MPS.MPSCNNNeuronTypeNone):
    return Weights.alloc().initWithValues_bias_neuron_(values, bias, neuron)


def batch_norm(device, source, neuron=None):
    return MPS.MPSCNNBatchNormalization.alloc().initWithDevice_dataSource_fusedNeuronDescriptor_(
        device_named(device), source, neuron
    )


def state_of(norm):
    return norm.resultStateForSourceImage_sourceStates_destinationImage_(None, None, None)


def normalized(device, norm, x, background=None):
    y = image_of(device, np.zeros_like(x) if background is None else background)
    with work(device) as commands:
        norm.encodeToCommandBuffer_sourceImage_destinationImage_(commands, image_of(device, x), y)
    return pixels_of(y)
