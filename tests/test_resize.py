import image_oracle
import numpy as np
import plans
import pytest
import torch
from oracle import assert_close, assert_same, check, normal, run

import stitchwork as sw


def expected(x, size, **options):
    return image_oracle.resize(torch.tensor(x, dtype=torch.float64), size, **options).numpy()


def test_where_each_alignment_reads(device):
    variants = [{"align_corners": True}, {}, {"center": False}, {"scale": 2, "offset": 0.5}]

    results = run(
        device,
        lambda x: [sw.resize(x, 4, layout=None, **options) for options in variants],
        np.float32([0, 12]),
    )

    assert_close(results, [[0, 4, 8, 12], [0, 3, 9, 12], [0, 6, 12, 12], [0, 3, 9, 12]])


def test_ties_are_exact_along_a_long_axis(device):
    length, count = 70_001, 140_002
    positions = np.arange(length, dtype=np.int32)

    def rounded(x):
        options = {"mode": "nearest", "layout": None, "center": False}
        return [
            sw.resize(x, count, rounding=f"round_{rule}", **options)
            for rule in ("prefer_floor", "to_even")
        ]

    low, even = run(device, rounded, positions)

    assert_same(low, np.repeat(positions, 2))
    assert_same(even, np.minimum(np.rint(np.arange(count) / 2), length - 1).astype(np.int32))


def test_nearest_takes_any_type(device, rng):
    values = rng.integers(-99, 99, (2, 3, 9))
    images = [values > 0, values.astype(np.int8), values * (2**55 + 1), values * np.complex64(1j)]

    results = run(
        device,
        lambda *xs: [sw.resize(x, (6, 18), mode="nearest", layout="chw") for x in xs],
        *images,
    )

    for result, image in zip(results, images, strict=True):
        assert_same(result, image.repeat(2, axis=1).repeat(2, axis=2))


def test_a_photo_is_cast_resized_and_normalized_by_one_kernel(compiled_device, rng, compiles):
    graph = sw.Graph()
    photo, size = graph.placeholder((None, None, 3), sw.uint8), graph.placeholder((2,), sw.int32)
    mean = np.float32([0.4, 0.5, 0.6])
    pixels = sw.resize(sw.astype(photo, sw.float32), size, layout="hwc")
    prepare = sw.compile([photo, size], [(pixels / 255 - mean) * 4], device=compiled_device)

    sizes = [(40, 50, 30, 31), (33, 47, 20, 600), (5, 700, 9, 3), (1, 9, 130, 1), (8, 2, 8, 19)]
    for number, (height, width, *wanted) in enumerate(sizes):
        values = rng.integers(0, 256, (height, width, 3), np.uint8)
        (result,) = prepare(values, np.int32(wanted))
        assert_close(result, (expected(values, wanted, layout="hwc") / 255 - mean) * 4)
        if number == 0:
            assert len(plans.steps(prepare)) == 1
        if number == 1:
            settled = compiles()

    assert compiles() == settled


def test_scale_and_offset_may_be_fed(device, rng):
    graph, values = sw.Graph(), normal(rng, 5, 6)
    x, both = graph.placeholder(values.shape), graph.placeholder((4,))
    y = sw.resize(x, (7, 9), layout="hw", scale=both[:2], offset=[both[2], both[3]])
    resized = sw.compile([x, both], [y], device=device)

    (result,) = resized(values, np.float32([1.5, 0.75, -1, 2]))
    (unruly,) = resized(np.abs(values), np.float32([0, np.inf, np.nan, -np.inf]))

    assert_close(result, expected(values, (7, 9), layout="hw", scale=(1.5, 0.75), offset=(-1, 2)))
    assert np.isnan(unruly).all()


@pytest.mark.parametrize("align_corners", [False, True])
def test_single_pixels(rng, align_corners):
    options = {"layout": "hw", "align_corners": align_corners}

    check(
        "reference",
        lambda x: sw.resize(x, (41, 1), **options),
        lambda x: image_oracle.resize(x, (41, 1), **options),
        normal(rng, 1, 6),
    )


@pytest.mark.parametrize("channels", [32, 33])
def test_results_larger_than_the_caches_stay_valid(compiled_device, rng, channels):
    x = sw.Graph().placeholder((1, 8, 8, channels))
    y = sw.resize(x, (520, 512), mode="nearest", layout="nhwc")
    enlarge = sw.compile([x], [y], device=compiled_device)
    images = normal(rng, 4, *x.shape)

    held = np.asarray(enlarge(images[0])[0])[0, 1:]
    for image in images[1:]:
        assert np.array_equal(enlarge(image)[0], image.repeat(65, axis=1).repeat(64, axis=2))

    assert np.array_equal(held, images[0, 0].repeat(65, axis=0).repeat(64, axis=1)[1:])


def test_a_long_chain_is_not_one_expression(compiled_device):
    x = y = sw.Graph().placeholder((9,), sw.float64)
    for length in range(8, 3, -1):
        y = sw.resize(y, length, layout=None, align_corners=True)
    shrink = sw.compile([x], [y], device=compiled_device)

    assert_close(shrink(np.linspace(0, 1, 9))[0], np.linspace(0, 1, 4))
    assert len(plans.steps(shrink)) == 2


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((1, 1, 2, 2), "uint8", {}, "needs a float type"),
        ((1, 2, 2), "float32", {}, "must have rank 4"),
        ((1, 1, 0, 2), "float32", {}, "an empty image cannot fill"),
        ((1, 1, 2, 2), "float32", {"size": (3,)}, "must hold 2 extents"),
        ((1, 1, 2, 2), "float32", {"size": (3, -1)}, "none negative"),
        ((1, 1, 2, 2), "float32", {"layout": "oihw"}, "does not fit here"),
        ((1, 1, 2, 2), "float32", {"mode": "cubic"}, "choose from 'nearest', 'bilinear'"),
        ((1, 1, 2, 2), "float32", {"scale": (1, 0)}, "scale must be positive"),
        ((1, 1, 2, 2), "float32", {"offset": (1, 2, 3)}, "one entry or 2, not 3"),
    ],
)
def test_mistakes_are_explained(shape, dtype, options, message):
    with pytest.raises(sw.GraphError, match=message):
        sw.resize(sw.Graph().placeholder(shape, dtype), **{"size": (3, 3), **options})
