"""NVRTC accepts the scans and the suppression. None of this needs a GPU."""

import pytest

from stitchwork.backends.cuda.nvrtc import compile_sources
from stitchwork.backends.cuda.scan import scan_source, tilings
from stitchwork.backends.cuda.suppression import suppression_source
from stitchwork.loops.dtypes import DType
from stitchwork.loops.foldings import Folding
from stitchwork.ops.cumulative import Scan


def assert_compiles(source, architecture):
    assert compile_sources([source], architecture)[0].startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("scan", "dtype", "length", "inner", "architecture"),
    [
        (Scan(Folding.ADD), DType.float32, 1 << 20, 1, "sm_80"),
        (Scan(Folding.FMAX, reverse=True), DType.bfloat16, 100, 64, "sm_90"),
        (Scan(Folding.MULTIPLY, exclusive=True), DType.int8, 3, 1, "sm_80"),
        (Scan(Folding.MAXIMUM), DType.float16, 9, 1001, "sm_90"),
        (Scan(Folding.MINIMUM), DType.float64, 5000, 64, "sm_90"),
    ],
)
def test_scans(scan, dtype, length, inner, architecture):
    (tiling,) = tilings(length, inner, dtype)
    assert_compiles(scan_source(scan, dtype, tiling), architecture)


@pytest.mark.parametrize(
    ("dtype", "architecture"), [(DType.float32, "sm_80"), (DType.float64, "sm_90")]
)
def test_suppression(dtype, architecture):
    assert_compiles(suppression_source(dtype), architecture)
