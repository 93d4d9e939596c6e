"""Code for processors other than this one: run where this one can, else only compiled."""

import dataclasses

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch.nn.functional as F  # noqa: N812
from oracle import assert_same, check_table, normal, run, uniform

import stitchwork as sw
from stitchwork.backends.cpu import backend, code, jit, pool
from stitchwork.backends.cpu.target import Target
from stitchwork.runtime import compiling

HOST = Target.host()
pytestmark = pytest.mark.skipif(not HOST.is_x86, reason="the stand-in targets assume an x86 host")


@dataclasses.dataclass(frozen=True)
class WideTarget(Target):
    """AVX-512's tiles and lane counts, which LLVM spreads over whatever registers there are."""

    vector_bytes = 64


def use(monkeypatch, cpu_backend):
    monkeypatch.setattr(compiling, "backend_for", lambda *_: cpu_backend)


TABLE = {
    "convolution": (
        lambda x, w, m: sw.conv2d(x, w, stride=2, padding=1),
        lambda x, w, m: F.conv2d(x, w, stride=2, padding=1),
    ),
    "winograd": (lambda x, w, m: sw.conv2d(x, w), lambda x, w, m: F.conv2d(x, w)),
    "matmul": (lambda x, w, m: m.T @ m,) * 2,
    "pooling": (lambda x, w, m: sw.max_pool2d(x, 2), lambda x, w, m: F.max_pool2d(x, 2, 1)),
    "batch norm": (
        lambda x, w, m: sw.batch_norm_training(m)[0],
        lambda x, w, m: F.batch_norm(m, None, None, training=True),
    ),
    "softmax": (lambda x, w, m: sw.softmax(m), lambda x, w, m: m.softmax(-1)),
    "gelu": (lambda x, w, m: sw.gelu(m), lambda x, w, m: F.gelu(m)),
}


def operands(rng, dtype="float32"):
    shapes = (3, 35, 6, 7), (70, 35, 3, 3), (420, 133)
    return [normal(rng, *shape, dtype=dtype) for shape in shapes]


BASELINE = Target(HOST.triple, "x86-64", ("+sse2",), 2)


@pytest.mark.parametrize("target", [BASELINE, WideTarget(*dataclasses.astuple(HOST))])
def test_other_vector_widths_agree_with_torch(monkeypatch, rng, target):
    use(monkeypatch, backend.CpuBackend(target))
    check_table("cpu", TABLE, *operands(rng))


@pytest.mark.parametrize("pair", [("float32", "bfloat16"), ("int32", "int16"), ("int32", "int8")])
def test_a_lone_last_lane_is_stored_no_wider_than_its_type(rng, pair):
    """The last of 33 columns is written after the first of the next row."""
    wide, narrow = pair
    x = rng.integers(1, 99, (33, 9)).astype(wide)
    assert_same(run("cpu", lambda x: sw.astype(x, narrow).T, x), x.T.astype(narrow))


def test_float16_converts_exactly_without_the_instructions_for_it(monkeypatch):
    use(monkeypatch, backend.CpuBackend(BASELINE))
    halves = np.arange(2**16).astype(np.uint16).view(np.float16)
    assert_same(run("cpu", lambda x: sw.astype(x, "float32"), halves), halves.astype(np.float32))
    floats = np.arange(0, 2**32, 2**12, dtype=np.uint64).astype(np.uint32)
    floats = np.concatenate([floats, floats + 1]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = floats.astype(np.float16)
    assert_same(run("cpu", lambda x: sw.astype(x, "float16"), floats), expected)


def test_a_wide_image_keeps_its_fractions_without_fused_multiply_add(monkeypatch, rng):
    use(monkeypatch, backend.CpuBackend(BASELINE))
    image, grid = normal(rng, 1, 2, 2, 30_001), uniform(rng, -1, 1, 1, 1, 50, 2)
    table = {"sample": (sw.grid_sample, lambda x, at: F.grid_sample(x, at, align_corners=False))}
    check_table("cpu", table, image, grid, order=0)


@pytest.mark.parametrize(
    ("target", "machine"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", ("+neon",), 4), 183),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", ("+avx512f", "+f16c"), 4), 62),
    ],
)
def test_compiles_for_other_processors(monkeypatch, rng, target, machine):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    compiler, steps = jit.Compiler(target), []
    stand_in = backend.CpuBackend()
    stand_in.target = target
    monkeypatch.setattr(stand_in, "build", steps.extend)
    use(monkeypatch, stand_in)
    graph = sw.Graph()
    inputs = [graph.placeholder(x.shape, x.dtype) for x in operands(rng, "float16")]
    outputs = [ours(*inputs) for ours, _ in TABLE.values()]
    sw.compile(inputs, [g for y in outputs for g in sw.gradients(y, inputs, seed=y)])

    sources = [code.emit(step, target).function.text("step") for step in steps]
    assert len(sources) > 10
    for source in [*sources, pool.pool_source(target)]:
        header = compiler.object_code(source)
        assert (header[:4], header[18]) == (b"\x7fELF", machine)
