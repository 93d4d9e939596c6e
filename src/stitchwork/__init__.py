"""Stitchwork: a tensor-graph compiler for CPUs and NVIDIA GPUs.

The names in this module are the public API. Its submodules are private.
"""

from stitchwork.compiler.options import FastMath, OptimizationProfile
from stitchwork.errors import (
    CommandBufferError,
    DeviceError,
    DistributedError,
    DTypeError,
    FeedError,
    GraphError,
    NaNError,
    OnnxError,
    OutOfMemoryError,
    PackageError,
    ShapeError,
    StitchworkError,
)
from stitchwork.graph.graph import Graph
from stitchwork.graph.node import Operation
from stitchwork.graph.tensor import Tensor, Variable
from stitchwork.graph.types import ShapedType
from stitchwork.loops.dtypes import DType
from stitchwork.onnx.model import OnnxModel, from_onnx
from stitchwork.ops import collectives as _collectives  # noqa: F401  Packages may hold these ops.
from stitchwork.ops import tallies as _tallies  # noqa: F401
from stitchwork.ops.activations import (
    LossReduction,
    elu,
    gelu,
    hard_sigmoid,
    leaky_relu,
    log_softmax,
    relu,
    silu,
    softmax,
    softmax_cross_entropy,
    softmax_gradient,
    softplus,
)
from stitchwork.ops.arithmetic import (
    Ties,
    abs,
    add,
    ceil,
    clip,
    copysign,
    divide,
    divide_no_nan,
    floor,
    floor_divide,
    floor_modulo,
    fmod,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    reciprocal,
    remainder,
    round,
    sign,
    square,
    stop_gradient,
    subtract,
    trunc,
)
from stitchwork.ops.attention import scaled_dot_product_attention
from stitchwork.ops.calls import call
from stitchwork.ops.casts import astype
from stitchwork.ops.comparison import (
    bitwise_and,
    bitwise_count,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_nand,
    logical_nor,
    logical_not,
    logical_or,
    logical_xnor,
    logical_xor,
    not_equal,
    signbit,
    where,
)
from stitchwork.ops.complex_numbers import abs_square, complex, conj, imag, planar, real
from stitchwork.ops.control_flow import cond, control_dependencies, for_loop, while_loop
from stitchwork.ops.convolution_layers import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    depthwise_conv2d,
    depthwise_conv3d,
)
from stitchwork.ops.coordinates import coordinates_like, one_hot
from stitchwork.ops.creation import full_like, ones_like, zeros_like
from stitchwork.ops.cumulative import (
    cumulative_max,
    cumulative_min,
    cumulative_prod,
    cumulative_sum,
)
from stitchwork.ops.dynamic import argwhere, nonzero, shape
from stitchwork.ops.fourier import FFTScaling, fft, ifft, irfft, rfft
from stitchwork.ops.gather import gather, gather_along_axis, gather_nd, take, take_along_axis
from stitchwork.ops.gradients import gradients, pullback
from stitchwork.ops.grid_sampling import grid_sample
from stitchwork.ops.linear_algebra import band_part, hamming_distance, inverse
from stitchwork.ops.matmul import matmul
from stitchwork.ops.normalization import (
    batch_norm,
    batch_norm_training,
    layer_norm,
    normalize,
    normalize_gradients,
)
from stitchwork.ops.optimizers import adam, adam_updates, sgd, sgd_updates
from stitchwork.ops.padding import PaddingMode, pad
from stitchwork.ops.philox import random_state
from stitchwork.ops.pooling import avg_pool2d, avg_pool4d, l2_pool4d, max_pool2d, max_pool4d
from stitchwork.ops.pooling_indices import (
    PoolingIndices,
    max_pool2d_with_indices,
    max_pool4d_with_indices,
    max_unpool2d,
    max_unpool4d,
)
from stitchwork.ops.quantization import dequantize, dequantize_lookup, quantize
from stitchwork.ops.random import (
    NormalSampling,
    random_dropout,
    random_integers,
    random_normal,
    random_uniform,
)
from stitchwork.ops.random_streams import RandomStream, dropout
from stitchwork.ops.rearranging import (
    batch_to_space,
    depth_to_space,
    flatten2d,
    space_to_batch,
    space_to_depth,
    split,
    tile,
)
from stitchwork.ops.recurrence import recurrence
from stitchwork.ops.recurrent_layers import RNNActivation, gru, lstm, rnn
from stitchwork.ops.reductions import (
    all,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    moments,
    prod,
    std,
    sum,
    var,
)
from stitchwork.ops.reinterpreting import reinterpret
from stitchwork.ops.resize import NearestRounding, ResizeMode, resize
from stitchwork.ops.scatter import ScatterMode, scatter, scatter_add, scatter_along_axis, scatter_nd
from stitchwork.ops.shapes import (
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)
from stitchwork.ops.slice_update import slice_update
from stitchwork.ops.slicing import concat, flip, stack
from stitchwork.ops.sorting import argsort, bottom_k, sort, top_k
from stitchwork.ops.sparse import SparseStorage, sparse
from stitchwork.ops.stacked_layers import stacked_gru, stacked_lstm
from stitchwork.ops.stencils import StencilReduction, col2im, im2col, stencil
from stitchwork.ops.suppression import BoxCoordinates, non_max_suppression
from stitchwork.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    pow,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from stitchwork.ops.windows import Layout, PaddingStyle
from stitchwork.runtime.compiling import compile, run
from stitchwork.runtime.devices import to_device
from stitchwork.runtime.executable import Executable
from stitchwork.runtime.inspection.ceilings import Ceilings
from stitchwork.runtime.inspection.explanation import Explanation
from stitchwork.runtime.inspection.profile import Profile, ProfiledStep
from stitchwork.runtime.inspection.records import ExplainedOp, ExplainedStep
from stitchwork.runtime.jit.function import jit
from stitchwork.runtime.jit.grad import grad, value_and_grad
from stitchwork.runtime.packages.loading import load
from stitchwork.runtime.packages.manifest import DeploymentPlatform, PackageEntry, package_entries
from stitchwork.runtime.queues import CommandBuffer, CommandBufferStatus, CommandQueue
from stitchwork.storage.array import Array

__version__ = "0.1.0"

bool = DType.bool
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
bfloat16 = DType.bfloat16
float16 = DType.float16
float32 = DType.float32
float64 = DType.float64
complex32 = DType.complex32
bcomplex32 = DType.bcomplex32
complex64 = DType.complex64
complex128 = DType.complex128
int2 = DType.int2
int4 = DType.int4
uint2 = DType.uint2
uint4 = DType.uint4

__all__ = [
    "Array",
    "BoxCoordinates",
    "Ceilings",
    "CommandBuffer",
    "CommandBufferError",
    "CommandBufferStatus",
    "CommandQueue",
    "DType",
    "DTypeError",
    "DeploymentPlatform",
    "DeviceError",
    "DistributedError",
    "Executable",
    "ExplainedOp",
    "ExplainedStep",
    "Explanation",
    "FFTScaling",
    "FastMath",
    "FeedError",
    "Graph",
    "GraphError",
    "Layout",
    "LossReduction",
    "NaNError",
    "NearestRounding",
    "NormalSampling",
    "OnnxError",
    "OnnxModel",
    "Operation",
    "OptimizationProfile",
    "OutOfMemoryError",
    "PackageEntry",
    "PackageError",
    "PaddingMode",
    "PaddingStyle",
    "PoolingIndices",
    "Profile",
    "ProfiledStep",
    "RNNActivation",
    "RandomStream",
    "ResizeMode",
    "ScatterMode",
    "ShapeError",
    "ShapedType",
    "SparseStorage",
    "StencilReduction",
    "StitchworkError",
    "Tensor",
    "Ties",
    "Variable",
    "abs",
    "abs_square",
    "acos",
    "acosh",
    "adam",
    "adam_updates",
    "add",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "avg_pool2d",
    "avg_pool4d",
    "band_part",
    "batch_norm",
    "batch_norm_training",
    "batch_to_space",
    "bcomplex32",
    "bfloat16",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "bottom_k",
    "broadcast_to",
    "call",
    "ceil",
    "clip",
    "col2im",
    "compile",
    "complex",
    "complex32",
    "complex64",
    "complex128",
    "concat",
    "cond",
    "conj",
    "control_dependencies",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "coordinates_like",
    "copysign",
    "cos",
    "cosh",
    "cumulative_max",
    "cumulative_min",
    "cumulative_prod",
    "cumulative_sum",
    "depth_to_space",
    "depthwise_conv2d",
    "depthwise_conv3d",
    "dequantize",
    "dequantize_lookup",
    "divide",
    "divide_no_nan",
    "dropout",
    "elu",
    "equal",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "expand_dims",
    "expm1",
    "fft",
    "flatten2d",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "floor_modulo",
    "fmod",
    "for_loop",
    "from_onnx",
    "full_like",
    "gather",
    "gather_along_axis",
    "gather_nd",
    "gelu",
    "grad",
    "gradients",
    "greater",
    "greater_equal",
    "grid_sample",
    "gru",
    "hamming_distance",
    "hard_sigmoid",
    "hypot",
    "ifft",
    "im2col",
    "imag",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "inverse",
    "irfft",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "l2_pool4d",
    "layer_norm",
    "leaky_relu",
    "less",
    "less_equal",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_nand",
    "logical_nor",
    "logical_not",
    "logical_or",
    "logical_xnor",
    "logical_xor",
    "lstm",
    "matmul",
    "matrix_transpose",
    "max",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool4d",
    "max_pool4d_with_indices",
    "max_unpool2d",
    "max_unpool4d",
    "maximum",
    "mean",
    "min",
    "minimum",
    "moments",
    "moveaxis",
    "multiply",
    "negative",
    "non_max_suppression",
    "nonzero",
    "normalize",
    "normalize_gradients",
    "not_equal",
    "one_hot",
    "ones_like",
    "package_entries",
    "pad",
    "permute_dims",
    "planar",
    "positive",
    "pow",
    "prod",
    "pullback",
    "quantize",
    "random_dropout",
    "random_integers",
    "random_normal",
    "random_state",
    "random_uniform",
    "real",
    "reciprocal",
    "recurrence",
    "reinterpret",
    "relu",
    "remainder",
    "reshape",
    "resize",
    "rfft",
    "rnn",
    "round",
    "rsqrt",
    "run",
    "scaled_dot_product_attention",
    "scatter",
    "scatter_add",
    "scatter_along_axis",
    "scatter_nd",
    "sgd",
    "sgd_updates",
    "shape",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "slice_update",
    "softmax",
    "softmax_cross_entropy",
    "softmax_gradient",
    "softplus",
    "sort",
    "space_to_batch",
    "space_to_depth",
    "sparse",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stacked_gru",
    "stacked_lstm",
    "std",
    "stencil",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tile",
    "to_device",
    "top_k",
    "trunc",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "var",
    "where",
    "while_loop",
    "zeros_like",
]
