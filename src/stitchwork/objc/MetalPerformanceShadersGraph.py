"""MPSGraph. It has the names of Metal Performance Shaders, Metal and Foundation too."""

from stitchwork.objc.bridge.constants import apple_names
from stitchwork.objc.bridge.objects import suggestions_for
from stitchwork.objc.graph.constants import *
from stitchwork.objc.graph.descriptors import (
    MPSGraphConvolution2DOpDescriptor,
    MPSGraphConvolution3DOpDescriptor,
    MPSGraphCreateSparseOpDescriptor,
    MPSGraphDepthwiseConvolution2DOpDescriptor,
    MPSGraphDepthwiseConvolution3DOpDescriptor,
    MPSGraphFFTDescriptor,
    MPSGraphGRUDescriptor,
    MPSGraphImToColOpDescriptor,
    MPSGraphLSTMDescriptor,
    MPSGraphPooling2DOpDescriptor,
    MPSGraphPooling4DOpDescriptor,
    MPSGraphRandomOpDescriptor,
    MPSGraphSingleGateRNNDescriptor,
    MPSGraphStencilOpDescriptor,
)
from stitchwork.objc.graph.executable import MPSGraphExecutable
from stitchwork.objc.graph.graph import MPSGraph
from stitchwork.objc.graph.settings import (
    MPSGraphCompilationDescriptor,
    MPSGraphExecutableExecutionDescriptor,
    MPSGraphExecutableSerializationDescriptor,
    MPSGraphExecutionDescriptor,
)
from stitchwork.objc.graph.tensor_data import MPSGraphDevice, MPSGraphTensorData
from stitchwork.objc.graph.tensors import (
    MPSGraphObject,
    MPSGraphOperation,
    MPSGraphShapedType,
    MPSGraphTensor,
    MPSGraphType,
    MPSGraphVariableOp,
)
from stitchwork.objc.MetalPerformanceShaders import *

__all__ = apple_names(globals())
__getattr__ = suggestions_for(__name__)
