"""The kernels of Metal Performance Shaders for batch normalization and recurrent layers.

They encode work on a `sw.CommandBuffer`, and compute through the same compiler as graphs do.
"""

from stitchwork.kernels.archives import archive, restore
from stitchwork.kernels.batch_norm.backward import BatchNormGradient, BatchNormStatisticsGradient
from stitchwork.kernels.batch_norm.forward import BatchNorm, BatchNormStatistics
from stitchwork.kernels.batch_norm.state import BatchNormState
from stitchwork.kernels.batch_norm.windows import EdgeMode, Window
from stitchwork.kernels.errors import ArchiveError, KernelError
from stitchwork.kernels.kernel import Kernel, State
from stitchwork.kernels.memory.buffers import Buffer, StorageMode
from stitchwork.kernels.memory.images import ChannelFormat, DataLayout, Image, ImageUsage, Region
from stitchwork.kernels.memory.matrices import Matrix, Vector
from stitchwork.kernels.memory.ndarrays import NDArray
from stitchwork.kernels.neurons import Neuron, NeuronType
from stitchwork.kernels.recurrent.descriptors import (
    Direction,
    GRUDescriptor,
    LSTMDescriptor,
    RNNDescriptor,
    SingleGateDescriptor,
)
from stitchwork.kernels.recurrent.inference import CombineMode, RNNInferenceLayer
from stitchwork.kernels.recurrent.matrix_ids import MatrixId
from stitchwork.kernels.recurrent.states import RecurrentState, TrainingState
from stitchwork.kernels.recurrent.training import RNNTrainingLayer
from stitchwork.kernels.sources import BatchNormSource, WeightSource

__all__ = [
    "ArchiveError",
    "BatchNorm",
    "BatchNormGradient",
    "BatchNormSource",
    "BatchNormState",
    "BatchNormStatistics",
    "BatchNormStatisticsGradient",
    "Buffer",
    "ChannelFormat",
    "CombineMode",
    "DataLayout",
    "Direction",
    "EdgeMode",
    "GRUDescriptor",
    "Image",
    "ImageUsage",
    "Kernel",
    "KernelError",
    "LSTMDescriptor",
    "Matrix",
    "MatrixId",
    "NDArray",
    "Neuron",
    "NeuronType",
    "RNNDescriptor",
    "RNNInferenceLayer",
    "RNNTrainingLayer",
    "RecurrentState",
    "Region",
    "SingleGateDescriptor",
    "State",
    "StorageMode",
    "TrainingState",
    "Vector",
    "WeightSource",
    "Window",
    "archive",
    "restore",
]
