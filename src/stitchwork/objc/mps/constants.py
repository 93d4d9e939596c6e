"""The enums of MPS."""

import stitchwork as sw
from stitchwork import kernels as kn
from stitchwork.objc.bridge.constants import enumerated

_DATA_TYPES = {
    "Bool": sw.bool,
    **{
        f"{name}{bits}": getattr(sw, f"{name.lower()}{bits}")
        for name in ("Int", "UInt")
        for bits in (2, 4, 8, 16, 32, 64)
    },
    "Float16": sw.float16,
    "BFloat16": sw.bfloat16,
    "Float32": sw.float32,
    "ComplexFloat16": sw.complex32,
    "ComplexBFloat16": sw.bcomplex32,
    "ComplexFloat32": sw.complex64,
}
# No array holds these.
_OTHER_DATA_TYPES = {
    "Invalid": 0,
    "ComplexBit": 1 << 24,
    "FloatBit": 1 << 28,
    "SignedBit": 1 << 29,
    "IntBit": 1 << 29,
    "NormalizedBit": 1 << 30,
    "AlternateEncodingBit": 1 << 31,
    "Unorm1": 1 << 30 | 1,
    "Unorm8": 1 << 30 | 8,
}


def _spelled(matrix_id: kn.MatrixId) -> str:
    words = matrix_id.name.split("_")
    return "".join(word if word in ("LSTM", "GRU") else word.capitalize() for word in words)


CONSTANTS: dict[str, int] = {
    **{f"MPSDataType{name}": dtype.value for name, dtype in _DATA_TYPES.items()},
    **{f"MPSDataType{name}": value for name, value in _OTHER_DATA_TYPES.items()},
    **enumerated("MPSImageFeatureChannelFormat", "None Unorm8 Unorm16 Float16 Float32"),
    **enumerated("MPSDataLayout", "HeightxWidthxFeatureChannels FeatureChannelsxHeightxWidth"),
    **enumerated("MPSImageEdgeMode", "Zero Clamp"),
    **enumerated(
        "MPSCNNNeuronType",
        "None ReLU Linear Sigmoid HardSigmoid TanH Absolute SoftPlus SoftSign ELU PReLU ReLUN"
        " Power Exponential Logarithm GeLU",
    ),
    **enumerated("MPSRNNSequenceDirection", "Forward Backward"),
    **enumerated("MPSRNNBidirectionalCombineMode", "None Add Concatenate"),
    **{f"MPSRNNMatrixId{_spelled(matrix_id)}": matrix_id.value for matrix_id in kn.MatrixId},
}
