"""Against Philox written out in NumPy, and SciPy's quantiles."""

import numpy as np
import scipy.stats
import torch

import stitchwork as sw
from op_cases.table import N, case, given, normal

LOW_WORD = 2**32 - 1
STATE = given(np.array([1, -5, -1, 7, 0, 123456789, -987654321]), "int32")
"""Its counter is about to carry into the third word."""


def philox(state, count):
    """The first words from a state, and the state after them."""
    numbers = [int(word) % 2**32 for word in state]
    counter, blocks = sum(word << 32 * k for k, word in enumerate(numbers[1:5])), -(-count // 4)

    def split(counter):
        return [counter >> 32 * k & LOW_WORD for k in range(4)]

    a, b, c, d = np.array([split(counter + n) for n in range(blocks)], np.uint64).reshape(-1, 4).T
    low, high = numbers[5:]
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (
            second >> 32 ^ b ^ low,
            second & LOW_WORD,
            first >> 32 ^ d ^ high,
            first & LOW_WORD,
        )
        low, high = low + 0x9E3779B9 & LOW_WORD, high + 0xBB67AE85 & LOW_WORD
    following = np.array([1, *split(counter + blocks), *numbers[5:]], np.uint32).view(np.int32)
    return np.stack([a, b, c, d], 1).ravel()[:count], following


def drawn(state, x, convert):
    words, following = philox(state, x.numel() + x.numel() % 2)
    return convert(words)[: x.numel()].reshape(x.shape), following


def centred(words):
    return ((words >> 8) + 0.5) / 2**24


def box_muller(words):
    radius, angle = np.sqrt(-2 * np.log(centred(words[::2]))), (words[1::2] >> 8) * (np.pi / 2**23)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()


for name, options, convert in [
    ("random_uniform", {"low": -2, "high": 3}, lambda w: (w >> 8) / 2**24 * 5 - 2),
    ("random_integers", {"low": -7, "high": 1000}, lambda w: (w * 1007 >> 32).astype(int) - 7),
    ("random_normal", {"mean": 1, "std": 2}, lambda w: scipy.stats.norm.ppf(centred(w), 1, 2)),
    (
        "random_normal by Box-Muller",
        {"mean": 3, "method": "box_muller"},
        lambda w: box_muller(w) + 3,
    ),
    (
        "random_normal truncated",
        {"mean": 1, "std": 2, "low": 0, "high": 6},
        lambda w: scipy.stats.truncnorm.ppf(centred(w), -0.5, 2.5, 1, 2),
    ),
    (
        "random_normal truncated to a far tail",
        {"low": 7, "high": 9},
        lambda w: scipy.stats.truncnorm.ppf(centred(w), 7, 9),
    ),
]:
    case(
        name,
        lambda s, x, op=getattr(sw, name.split()[0]), o=options: op(
            s, sw.shape(x), **o, **({} if op is sw.random_integers else {"dtype": x.dtype})
        ),
        lambda s, x, f=convert: drawn(s, x, f),
        STATE,
        normal(N, 3, 37),
        order=0,
        large=263,
    )


def dropped(state, x, rate):
    is_kept, following = drawn(state, x, lambda words: (words >> 8) / 2**24 >= rate.item())
    return torch.tensor(is_kept) * x / (1 - rate), following


case("random_dropout", sw.random_dropout, dropped, STATE, normal(N, 3, 37), given(0.375))
