"""Random tensors and dropout. Seeded values come from Philox as its authors define it."""

import numpy as np
from scipy import stats

from selector_cases.table import G, case, code, enum, f32, i32

WORD = 2**32
DISTRIBUTIONS = enum("RandomDistribution")
MANY = [40, 50]


def state_of(counter, key):
    words = [counter >> 32 * k for k in range(4)] + [key, key >> 32]
    return np.uint32([1, *(word % WORD for word in words)]).view(np.int32)


def expanded(seed):
    """The counter and the key, by rand48."""
    z, halves = seed % WORD << 16 | 0x330E, []
    for _ in range(6):
        z = (0x5DEECE66D * z + 11) % 2**48
        halves.append(z >> 16)
    low, high, key = (halves[k] << 32 | halves[k + 1] for k in (0, 2, 4))
    return high << 64 | low, key


def philox(counter, key):
    a, b, c, d = ((counter >> 32 * k) % WORD for k in range(4))
    for n in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        low, high = (key + n * 0x9E3779B9) % WORD, ((key >> 32) + n * 0xBB67AE85) % WORD
        a, b, c, d = second >> 32 ^ b ^ low, second % WORD, first >> 32 ^ d ^ high, first % WORD
    return a, b, c, d


def uniforms(counter, key):
    """Of shape [2, 3]."""
    words = np.array([*philox(counter, key), *philox(counter + 1, key)][:6])
    return (words >> 8).reshape(2, 3) / 2**24


def described(distribution, dtype="float32", **properties):
    make = G.MPSGraphRandomOpDescriptor.descriptorWithDistribution_dataType_
    d = make(DISTRIBUTIONS[distribution], code(dtype))
    for name, value in properties.items():
        getattr(d, f"set{name}_")(value)
    return d


def follows(law, dtype="float32"):
    def check(values):
        assert (values.dtype, list(values.shape)) == (dtype, MANY)
        assert law.support()[0] <= values.min() and values.max() < law.support()[1]
        assert stats.kstest(np.float64(values).ravel(), law.cdf).pvalue > 1e-9

    return check


def is_dice(values):
    assert (values.dtype, set(values.ravel())) == (np.int32, {1, 2, 3, 4, 5, 6})


def is_dropped(values):
    assert set(values.ravel()) == {0, 4} and abs(np.mean(values == 0) - 0.75) < 0.07


def cases(rng):
    known = np.uint32([1, 0xBFF99381, 0x2BBB62DC, 0xDED6CF22, 0x18ABD015, 0xC92A23E5, 0x93CA29A1])
    yield case("randomPhiloxStateTensorWithSeed:", 0, gives=known.view(np.int32))
    yield case("randomPhiloxStateTensorWithSeed:", 2**64 - 5, gives=state_of(*expanded(2**64 - 5)))
    low, high, key = 2**64 - 1, 7 << 32 | 9, 2**63 + 11
    counter = high << 64 | low
    selector = "randomPhiloxStateTensorWithCounterLow:counterHigh:key:"
    yield case(selector, low, high, key, gives=state_of(counter, key))

    wide = described("Uniform", Min=-1, Max=3)
    for start, d, law in [
        ("randomUniformTensorWithShape[Tensor]:", [], stats.uniform()),
        ("randomTensorWithShape[Tensor]:descriptor:", [wide], stats.uniform(-1, 4)),
    ]:
        yield case(start, MANY, *d, gives=follows(law))
        for seed in 0, 42:
            yield case(f"{start}seed:", [2, 3], *d, seed, gives=law.ppf(uniforms(*expanded(seed))))
        gives = [law.ppf(uniforms(counter, key)), state_of(counter + 2, key)]
        yield case(f"{start}stateTensor:", [2, 3], *d, state_of(counter, key), gives=gives)

    shifted = {"Mean": 1, "StandardDeviation": 2}
    for d, check in [
        (described("Uniform", "int32", MinInteger=1, MaxInteger=6), is_dice),
        (described("Uniform", "int32"), follows(stats.uniform(0, 2**31), "int32")),
        (described("Uniform", "float16"), follows(stats.uniform(), "float16")),
        (described("Normal"), follows(stats.norm())),
        (described("Normal", **shifted, SamplingMethod=1), follows(stats.norm(1, 2))),
        (described("TruncatedNormal"), follows(stats.truncnorm(-2, 2))),
        (
            described("TruncatedNormal", **shifted, Min=0, Max=5),
            follows(stats.truncnorm(-0.5, 2, 1, 2)),
        ),
    ]:
        yield case("randomTensorWithShape:descriptor:", MANY, d, gives=check)
    yield case(
        "randomUniformTensorWithShape:stateTensor:",
        [0],
        i32([1] * 7),
        gives=[f32([]), i32([1] * 7)],
    )

    ones = np.ones(MANY, np.float32)
    yield case("dropoutTensor:rate:", ones, 0.75, gives=is_dropped)
    yield case("dropoutTensor:rateTensor:", ones, f32([0.75]), gives=is_dropped)
    yield case("dropoutTensor:rate:", ones, 1, gives=ones * 0)
    yield case("dropoutTensor:rate:", ones, 0, gives=ones)
