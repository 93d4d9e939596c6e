"""Products, transforms, sparse matrices and quantization."""

import math

import numpy as np
import scipy.sparse
from oracle import normal, uniform
from scipy.special import softmax

from selector_cases.table import ENUMS, INF, case, code, descriptor, enum, f32, i32

FLOAT32 = code("float32")


def cases(rng):
    yield from products(rng)
    yield from transforms(rng)
    yield from sparse_matrices()
    yield from quantizations(rng)


def products(rng):
    a, b = normal(rng, 2, 1, 3, 4), normal(rng, 3, 4, 5)
    multiply = "matrixMultiplicationWithPrimaryTensor:secondaryTensor:"
    yield case(multiply, a, b, gives=np.float64(a) @ b)
    yield case(multiply, i32(a * 9), i32(b * 9), gives=i32(a * 9) @ i32(b * 9))
    square = normal(rng, 2, 3, 3) + 4 * f32(np.eye(3))
    yield case("inverseOfTensor:", square, gives=np.linalg.inv(np.float64(square)))
    band = "bandPartWithTensor:numLower[Tensor]:numUpper[Tensor]:"
    yield case(band, b, 1, 2, gives=np.triu(np.tril(b, 2), -1))
    yield case(band, b, -1, 0, gives=np.tril(b))
    a, b = (rng.integers(0, 2**32, (2, rows, 3), np.uint32) for rows in (4, 5))
    bits = np.bitwise_count(a[:, :, None] ^ b[:, None]).sum(-1)
    for dtype in "uint16", "uint32":
        selector = "HammingDistanceWithPrimaryTensor:secondaryTensor:resultDataType:"
        yield case(selector, a, b, code(dtype), gives=bits.astype(dtype))

    q, k, v = normal(rng, 2, 4, 3, 5), normal(rng, 2, 2, 6, 5), normal(rng, 2, 2, 6, 7)
    bias, allowed = normal(rng, 3, 6), np.tri(3, 6, dtype=bool)

    def attended(mask):
        return softmax(0.3 * np.float64(q) @ k.repeat(2, 1).mT + mask, -1) @ v.repeat(2, 1)

    start = "scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:"
    yield case(f"{start}scale:", q, k, v, 0.3, gives=attended(0))
    for mask, added in (None, 0), (bias, bias), (allowed, np.where(allowed, 0, -INF)):
        yield case(f"{start}maskTensor:scale:", q, k, v, mask, 0.3, gives=attended(added))


def transforms(rng):
    x, rest = normal(rng, 4, 3, 5), "WithTensor:axes[Tensor]:descriptor:"
    z = x + 1j * normal(rng, 4, 3, 5)
    for name, inverse, odd in ("None", True, False), ("Size", False, True), ("Unitary", True, True):
        scaling = enum("FFTScalingMode")[name]
        d = descriptor("FFT", inverse=inverse, scalingMode=scaling, roundToOddHermitean=odd)

        def transformed(x, name=name, inverse=inverse):
            x, volume = np.complex128(x), x.shape[0] * x.shape[2]
            sums = np.fft.ifftn(x, axes=(0, 2)) * volume if inverse else np.fft.fftn(x, axes=(0, 2))
            return sums / {"None": 1, "Size": volume, "Unitary": math.sqrt(volume)}[name]

        source = x if odd and inverse else z
        yield case(f"fastFourierTransform{rest}", source, [-1, 0], d, gives=transformed(source))
        yield case(f"realToHermiteanFFT{rest}", x, [-1, 0], d, gives=transformed(x)[:3])
        whole = np.fft.fftn(normal(rng, 4 + odd, 3, 5), axes=(0, 2))
        half, gives = np.complex64(whole[:3]), transformed(whole).real
        yield case(f"HermiteanToRealFFT{rest}", half, [2, 0], d, gives=gives)


def sparse_matrices():
    dense = f32([[0, 2, 0, 0], [0, 0, 0, 0], [5, 0, 7, -1]])
    csc, csr = scipy.sparse.csc_array(dense), scipy.sparse.csr_array(dense)
    tensors = {
        "COO": [f32([7, 2, 4, -1, 1]), i32([2, 0, 2, 2, 2]), i32([2, 1, 0, 3, 0])],
        "CSC": [csc.data, csc.indices, csc.indptr],
        "CSR": [csr.data, np.int64(csr.indices), np.int64(csr.indptr)],
    }
    for name, storage in enum("SparseStorage").items():
        selector = "sparseTensorWithType:tensors:shape:dataType:"
        yield case(selector, storage, tensors[name], [3, 4], FLOAT32, gives=dense)
        d = descriptor("CreateSparseOp", sparseStorageType=storage, dataType=FLOAT32)
        yield case(
            "sparseTensorWithDescriptor:tensors:shape:", d, tensors[name], [3, 4], gives=dense
        )


def quantizations(rng):
    x, scales = f32([[-999, -1.25, -0.25], [0.75, 3.3, 999]]), f32([0.5, 0.25])
    for dtype, zeros in (np.int8, [3, -5]), (np.uint8, [129, 7]):
        zeros, limits = np.array(zeros, dtype), np.iinfo(dtype)
        for rest, given, axis in [
            ("scale:zeroPoint:dataType:", (0.5, 3.0), []),
            ("scaleTensor:zeroPoint:dataType:axis:", (scales, 3.0), [0]),
            ("scaleTensor:zeroPointTensor:dataType:axis:", (scales, zeros), [-2]),
        ]:
            scale, zero = (np.reshape(np.float64(n), (-1, 1)) for n in given)
            q = np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(dtype)
            yield case(f"quantizeTensor:{rest}", x, *given, code(dtype), *axis, gives=q)
            yield case(
                f"dequantizeTensor:{rest}", q, *given, FLOAT32, *axis, gives=scale * (q - zero)
            )
    selector = "dequantizeTensor:scale:zeroPoint:dataType:"
    yield case(selector, np.int8([-4]), 0.5, 2, code("float16"), gives=np.float16([-3]))

    def nibbles(codes):
        data = np.uint8(codes.ravel()[::2] | codes.ravel()[1::2] << 4).tobytes()
        return lambda p: p(
            "constantWithData:shape:dataType:", data, codes.shape, ENUMS["MPSDataTypeUInt4"]
        )

    q, zeros, scales = (
        rng.integers(0, 16, (2, 6)),
        rng.integers(0, 16, (2, 2)),
        uniform(rng, 1, 2, 2, 2),
    )
    wide = scales.repeat(3, 1)
    yield case(
        "dequantizeTensor:scaleTensor:dataType:", nibbles(q), scales, FLOAT32, gives=wide * q
    )
    selector, gives = (
        "dequantizeTensor:scaleTensor:zeroPointTensor:dataType:",
        wide * (q - zeros.repeat(3, 1)),
    )
    yield case(selector, nibbles(q), scales, nibbles(zeros), FLOAT32, gives=gives)
    table = normal(rng, 2, 1, 16)
    yield case(
        "dequantizeTensor:LUTTensor:",
        nibbles(q),
        table,
        gives=np.take_along_axis(table[:, 0], q, 1),
    )
    table, q = normal(rng, 1, 1, 256, 3), np.uint8(q * 17)
    yield case("dequantizeTensor:LUTTensor:axis:", q, table, 1, gives=table[0, 0, q].reshape(2, 18))
