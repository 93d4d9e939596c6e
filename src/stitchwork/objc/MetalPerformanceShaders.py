"""Metal Performance Shaders. It has Metal's and Foundation's names too."""

from stitchwork.objc.bridge.constants import apple_names
from stitchwork.objc.bridge.objects import suggestions_for
from stitchwork.objc.Metal import *
from stitchwork.objc.mps import constants as _constants
from stitchwork.objc.mps.archiving import MPSKernel, MPSKeyedUnarchiver
from stitchwork.objc.mps.batch_norm import (
    MPSCNNBatchNormalization,
    MPSCNNBatchNormalizationGradient,
    MPSCNNBatchNormalizationState,
    MPSCNNBatchNormalizationStatistics,
    MPSCNNBatchNormalizationStatisticsGradient,
    MPSCNNNormalizationGammaAndBetaState,
    MPSCNNNormalizationMeanAndVarianceState,
)
from stitchwork.objc.mps.images import MPSImage, MPSImageDescriptor, MPSImageReadWriteParams
from stitchwork.objc.mps.matrices import (
    MPSMatrix,
    MPSMatrixDescriptor,
    MPSVector,
    MPSVectorDescriptor,
)
from stitchwork.objc.mps.ndarrays import MPSNDArray, MPSNDArrayDescriptor
from stitchwork.objc.mps.neurons import MPSNNNeuronDescriptor
from stitchwork.objc.mps.recurrent import (
    MPSRNNMatrixInferenceLayer,
    MPSRNNMatrixTrainingLayer,
    MPSRNNMatrixTrainingState,
    MPSRNNRecurrentMatrixState,
)
from stitchwork.objc.mps.recurrent_descriptors import (
    MPSCNNConvolutionDescriptor,
    MPSGRUDescriptor,
    MPSLSTMDescriptor,
    MPSRNNDescriptor,
    MPSRNNSingleGateDescriptor,
)
from stitchwork.objc.mps.states import MPSImageBatchSynchronize, MPSState
from stitchwork.objc.mps.windows import MPSCNNKernel, MPSOffset, MPSRectNoClip
from stitchwork.objc.mtl.commands import MPSCommandBuffer
from stitchwork.objc.mtl.devices import MPSSupportsMTLDevice

globals().update(_constants.CONSTANTS)

__all__ = apple_names(globals())
__getattr__ = suggestions_for(__name__)
