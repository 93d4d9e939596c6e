"""Matrix products by cuBLASLt.

Its matrices are column-major, so our row-major `a @ b` is its product of `b` and `a`.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt  # noqa: N813

from stitchwork.backends.cuda.epilogue import Fusion
from stitchwork.backends.cuda.library import MOST_PLANS, LibraryPlan, Pointers
from stitchwork.backends.cuda.products import as_matrices
from stitchwork.compiler.backend import Call
from stitchwork.compiler.options import FastMath, Options
from stitchwork.errors import DeviceError
from stitchwork.loops.buffers import View
from stitchwork.loops.dtypes import DType, working_type
from stitchwork.loops.integers import Sizes, evaluate

_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper."""
_ALIGNMENT = 16
_MOST_MATRICES = 2**31 - 1
_TYPES = {
    DType.float16: CudaDataType.CUDA_R_16F,
    DType.bfloat16: CudaDataType.CUDA_R_16BF,
    DType.float32: CudaDataType.CUDA_R_32F,
    DType.float64: CudaDataType.CUDA_R_64F,
}
_EPILOGUES = {
    (False, False): lt.Epilogue.DEFAULT,
    (False, True): lt.Epilogue.RELU,
    (True, False): lt.Epilogue.BIAS,
    (True, True): lt.Epilogue.RELU_BIAS,
}


class _Operand(NamedTuple):
    rows: int
    columns: int
    is_transposed: bool
    leading_stride: int
    batch_stride: int
    alignment: int


class _Product(NamedTuple):
    dtype: DType
    batch: int
    a: _Operand
    b: _Operand
    fusion: Fusion
    allows_tf32: bool


class CublasLt:
    def __init__(self) -> None:
        self._handle = lt.create()
        self._plans: LRUCache[_Product, _Plan | None] = LRUCache(MOST_PLANS)

    def plan(
        self, call: Call, sizes: Sizes, fusion: Fusion, options: Options
    ) -> LibraryPlan | None:
        batch = math.prod(evaluate(extent, sizes) for extent in call.result.extents[:-2])
        a, b = (_operand(view, sizes) for view in call.operands)
        allows_tf32 = call.result.dtype is DType.float32 and FastMath.TF32 in options.fast_math
        product = _Product(call.result.dtype, batch, a, b, fusion, allows_tf32)
        if product not in self._plans:
            plan = _Plan(self._handle, product) if batch <= _MOST_MATRICES else None
            self._plans[product] = plan if plan and plan.find_algorithm() else None
        found: _Plan | None = self._plans[product]
        return found


def _operand(view: View, sizes: Sizes) -> _Operand:
    matrices = as_matrices(view)
    assert matrices is not None
    rows, columns, leading, batch_stride, offset = (
        evaluate(size, sizes)
        for size in (*view.shape[-2:], matrices.leading_stride, matrices.batch_stride, view.offset)
    )
    itemsize = view.buffer.dtype.itemsize
    alignment = math.gcd(_ALIGNMENT if view.buffer.is_aligned else itemsize, offset * itemsize)
    return _Operand(rows, columns, matrices.is_transposed, leading, batch_stride, alignment)


def _set(setter: Any, descriptor: int, attribute: Any, value: object) -> None:
    held = np.array(value)
    setter(descriptor, attribute, held.ctypes.data, held.nbytes)


class _Plan:
    def __init__(self, handle: int, product: _Product) -> None:
        self._handle, self._product = handle, product
        dtype, _, a, b, fusion, allows_tf32 = product
        wide = working_type(dtype)
        precision = "32F_FAST_TF32" if allows_tf32 else f"{wide.bits}F"
        compute = getattr(cublas.ComputeType, f"COMPUTE_{precision}")
        self._operation = lt.matmul_desc_create(compute, _TYPES[wide])
        weakref.finalize(self, lt.matmul_desc_destroy, self._operation)
        self._describe("TRANSA", np.int32(b.is_transposed))
        self._describe("TRANSB", np.int32(a.is_transposed))
        self._describe("EPILOGUE", np.uint32(_EPILOGUES[fusion.bias, fusion.relu]))
        result = _Operand(a.rows, b.columns, False, b.columns, a.rows * b.columns, _ALIGNMENT)
        self._a, self._b, self._result = map(self._layout, (a, b, result))
        self._factors = np.array([1, fusion.residual], wide.numpy)
        self._alpha = self._factors.ctypes.data
        self._beta = self._alpha + wide.itemsize
        self._choice = lt.MatmulHeuristicResult(1)
        self.workspace_bytes = _WORKSPACE_BYTES

    def find_algorithm(self) -> bool:
        product, found = self._product, np.zeros(1, np.int32)
        wishes = {
            "MAX_WORKSPACE_BYTES": np.uint64(_WORKSPACE_BYTES),
            # A split sum is then added up in a fixed order, and not in the result's narrow type.
            "REDUCTION_SCHEME_MASK": np.uint32(lt.ReductionScheme.COMPUTE_TYPE),
            "MIN_ALIGNMENT_A_BYTES": np.uint32(product.b.alignment),
            "MIN_ALIGNMENT_B_BYTES": np.uint32(product.a.alignment),
            "MIN_ALIGNMENT_C_BYTES": np.uint32(_ALIGNMENT),
            "MIN_ALIGNMENT_D_BYTES": np.uint32(_ALIGNMENT),
        }
        preference = lt.matmul_preference_create()
        try:
            for name, value in wishes.items():
                attribute = lt.MatmulPreferenceAttribute[name]
                _set(lt.matmul_preference_set_attribute, preference, attribute, value)
            layouts = self._b, self._a, self._result, self._result
            answer = 1, self._choice.ptr, found.ctypes.data
            lt.matmul_algo_get_heuristic(
                self._handle, self._operation, *layouts, preference, *answer
            )
        except lt.cuBLASLtError:
            return False
        finally:
            lt.matmul_preference_destroy(preference)
        return bool(found[0])

    def enqueue(self, pointers: Pointers, stream: Any) -> None:
        if pointers.bias:
            self._describe("BIAS_POINTER", np.uint64(pointers.bias))
        try:
            lt.matmul(
                *(self._handle, self._operation, self._alpha),
                *(pointers.second, self._b, pointers.first, self._a),
                *(self._beta, pointers.residual or pointers.output, self._result),
                *(pointers.output, self._result, self._choice.ptr),
                *(pointers.workspace, self.workspace_bytes, int(stream)),
            )
        except lt.cuBLASLtError as error:
            raise DeviceError(f"cuBLASLt failed on {self._product}: {error}") from error

    def _describe(self, name: str, value: np.generic) -> None:
        _set(lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute[name], value)

    def _layout(self, x: _Operand) -> int:
        shape = (x.rows, x.columns) if x.is_transposed else (x.columns, x.rows)
        layout: int = lt.matrix_layout_create(_TYPES[self._product.dtype], *shape, x.leading_stride)
        weakref.finalize(self, lt.matrix_layout_destroy, layout)
        for name, value in (
            ("BATCH_COUNT", np.int32(self._product.batch)),
            ("STRIDED_BATCH_OFFSET", np.int64(x.batch_stride)),
        ):
            _set(lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute[name], value)
        return layout
