"""Seeded graphs of views, arithmetic and reductions with shared parts, against PyTorch."""

import math
import random

import pytest
import torch
from oracle import Comparison, normal
from torch.nn import functional

import stitchwork as sw

SEEDS = range(24)
EXTENTS = [1, 2, 3, 5, 8, 17, 33]
MOST_ELEMENTS = 20000


def random_step(random, shapes):
    """Our function of all the values so far, and PyTorch's. None ties a plan to its sizes."""
    k = max(random.randrange(len(shapes)) for _ in range(2))
    shape, rank = shapes[k], len(shapes[k])
    other = random.choice([j for j, s in enumerate(shapes) if s == shape])
    order = random.sample(range(rank), rank)
    axis, axes = order[0], order[: random.randint(1, rank)]
    keep = len(axes) == rank or random.random() < 0.5
    part = (slice(None),) * axis + (slice(random.choice([0, -2, -5]), None, random.randint(1, 3)),)
    widths = [(random.randint(0, 2), random.randint(0, 2)) for _ in shape]
    flat_widths = [width for pair in widths[::-1] for width in pair]
    merged = (None,) * axis + (-1,)
    ours, theirs = random.choice(
        [
            (lambda x, y: x * y + 1,) * 2,
            (lambda x, y: x - 0.5 * y,) * 2,
            (lambda x, y: sw.tanh(x), lambda x, y: x.tanh()),
            (lambda x, y: sw.where(x > 0.1, y, -x), lambda x, y: torch.where(x > 0.1, y, -x)),
            (lambda x, y: sw.permute_dims(x, order), lambda x, y: x.permute(order)),
            (lambda x, y: sw.reshape(x, merged), lambda x, y: x.flatten(axis)),
            (lambda x, y: sw.flip(x, axis=axes), lambda x, y: x.flip(axes)),
            (lambda x, y: x[part],) * 2,
            (lambda x, y: x[..., None] * y[..., None, -2:],) * 2,
            (lambda x, y: sw.pad(x, widths), lambda x, y: functional.pad(x, flat_widths)),
            (lambda x, y: sw.concat([x, y], axis=axis), lambda x, y: torch.cat([x, y], axis)),
            (lambda x, y: sw.mean(x, axis=axes, keepdims=keep), lambda x, y: x.mean(axes, keep)),
            (
                lambda x, y: y * sw.max(x, axis=axes, keepdims=True),
                lambda x, y: y * x.amax(axes, True),
            ),
            (
                lambda x, y: y + sw.var(x, axis=axes, keepdims=True),
                lambda x, y: y + x.var(axes, correction=0, keepdim=True),
            ),
            (lambda x, y: sw.softmax(x, axis) + y, lambda x, y: x.softmax(axis) + y),
            (lambda x, y: x[None] @ y[None].mT / 4,) * 2,
        ]
    )
    return [lambda values, f=f: f(values[k], values[other]) for f in (ours, theirs)]


def random_table(random, shapes):
    """Each of the last values of a graph. Operands pair up only if they do at all `shapes`."""
    steps, trials = [], [[torch.empty(shape, device="meta")] * 2 for shape in shapes]
    while len(steps) < 12:
        known = [
            tuple(zip(*(x.shape for x in xs), strict=True)) for xs in zip(*trials, strict=True)
        ]
        step = random_step(random, known)
        results = [step[1](values) for values in trials]
        if all(y.ndim <= 5 and math.prod(y.shape) <= MOST_ELEMENTS for y in results):
            steps.append(step)
            trials = [[*values, y] for values, y in zip(trials, results, strict=True)]

    def total(side, *values):
        for step in steps:
            values += (step[side](values),)
        return values

    return {
        k: (lambda *xs, k=k: total(0, *xs)[k], lambda *xs, k=k: total(1, *xs)[k])
        for k in (-1, -2, -5)
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(compiled_device, rng, seed):
    generator = random.Random(seed)
    rank, is_dynamic = generator.randint(1, 3), seed % 3 == 2
    shapes = [generator.choices(EXTENTS[: 9 - rank], k=rank) for _ in range(3 if is_dynamic else 1)]
    types = [([None] * rank if is_dynamic else shapes[0], "float64")] * 2
    compare = Comparison(compiled_device, random_table(generator, shapes), types)
    for shape in shapes:
        compare(*normal(rng, 2, *shape, dtype="float64"))
