"""Matrices, vectors and their descriptors."""

from __future__ import annotations

from typing import Any, Self

from stitchwork import kernels as kn
from stitchwork.objc.bridge.data_types import as_dtype, packed_size
from stitchwork.objc.bridge.objects import NSObject, expect, expect_unsigned
from stitchwork.objc.bridge.wrappers import filled
from stitchwork.objc.mps.states import Coherent
from stitchwork.objc.mtl.devices import MTLBuffer, MTLDevice, OnDevice, buffer_over, name_of


class MPSMatrixDescriptor(NSObject):
    """Extents, an element type, and the bytes from one row to the next."""

    _properties = dict.fromkeys(["rows", "columns", "rowBytes", "dataType"])

    @classmethod
    def matrixDescriptorWithRows_columns_rowBytes_dataType_(
        cls, rows: int, columns: int, row_bytes: int, data_type: int
    ) -> Self:
        return filled(cls.new(), rows=rows, columns=columns, rowBytes=row_bytes, dataType=data_type)

    @classmethod
    def rowBytesForColumns_dataType_(cls, columns: int, data_type: int) -> int:
        """Padding gains nothing here, so there is none."""
        return packed_size((expect_unsigned(columns, "columns"),), as_dtype(data_type))


class MPSVectorDescriptor(NSObject):
    """A length and an element type."""

    _properties = dict.fromkeys(["length", "dataType"])

    @classmethod
    def vectorDescriptorWithLength_dataType_(cls, length: int, data_type: int) -> Self:
        return filled(cls.new(), length=length, dataType=data_type)


class _InBuffer(OnDevice, Coherent):
    _data: MTLBuffer
    _getters = {"dataType": "dtype", "offset": "offset"}

    def initWithDevice_descriptor_(self, device: MTLDevice, descriptor: Any) -> Self:
        self._native = self._described(descriptor, device=name_of(device))
        return self

    def initWithBuffer_descriptor_(self, buffer: MTLBuffer, descriptor: Any) -> Self:
        return self.initWithBuffer_offset_descriptor_(buffer, 0, descriptor)

    def initWithBuffer_offset_descriptor_(
        self, buffer: MTLBuffer, offset: int, descriptor: Any
    ) -> Self:
        memory = MTLBuffer._unwrapped(buffer, "the buffer")
        self._native, self._data = self._described(descriptor, buffer=memory, offset=offset), buffer
        return self

    def data(self) -> MTLBuffer:
        self._data = buffer_over(self._native.buffer)  # Kept, so that its label lasts.
        return self._data

    @staticmethod
    def _described(descriptor: Any, **place: Any) -> Any:
        raise NotImplementedError


class MPSMatrix(_InBuffer):
    """Rows of float16 or float32 in a buffer."""

    _native: kn.Matrix
    _getters = {"rows": "rows", "columns": "columns", "rowBytes": "row_bytes"}

    @staticmethod
    def _described(descriptor: Any, **place: Any) -> kn.Matrix:
        d = expect(descriptor, MPSMatrixDescriptor, "the descriptor")
        dtype = as_dtype(d.dataType())
        return kn.Matrix(d.rows(), d.columns(), dtype, row_bytes=d.rowBytes(), **place)


class MPSVector(_InBuffer):
    """Consecutive elements of float16 or float32 in a buffer."""

    _native: kn.Vector
    _getters = {"length": "length"}

    @staticmethod
    def _described(descriptor: Any, **place: Any) -> kn.Vector:
        d = expect(descriptor, MPSVectorDescriptor, "the descriptor")
        return kn.Vector(d.length(), as_dtype(d.dataType()), **place)
