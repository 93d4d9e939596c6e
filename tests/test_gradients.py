"""What `sw.gradients` means, beyond each op's own derivative."""

import numpy as np
import torch
from oracle import assert_close, check, normal, run
from torch.nn import functional

import stitchwork as sw


def test_seeds_unrelated_tensors_and_intermediates(device):
    def build(x, unrelated):
        inner = x * x
        y = 3 * inner + x
        return [
            *sw.gradients(y, [x, unrelated, inner, y, x]),
            *sw.gradients(y, [x], seed=0.5),
            *sw.gradients(y, [x], seed=np.float32([0, 2])),
            *sw.gradients(y, [x], seed=x),
            *sw.gradients(y, (t for t in [inner])),
        ]

    results = run(device, build, np.float32([1, 2]), np.float32(5))
    expected = [[7, 13], 0, [3, 3], [1, 1], [7, 13], [3.5, 6.5], [0, 26], [7, 26], [3, 3]]
    assert [y.tolist() for y in results] == expected


def test_equal_expressions_have_gradients_of_their_own(device):
    def build(x):
        a, b, same = x * 2, x * 2, sw.reshape(x, x.shape)
        return sw.gradients(a * 3 + b * 5 + same * 7 + x, [a, b, same, x])

    assert [y.item() for y in run(device, build, np.float32([1]))] == [3, 5, 7, 24]


def test_fourth_derivative(device, rng):
    def build(x):
        y = sw.sin(2 * x)
        for _ in range(4):
            (y,) = sw.gradients(y, [x])
        return y

    x = normal(rng, 9, dtype="float64")
    assert_close(run(device, build, x), 16 * np.sin(2 * x))


def test_one_tensor_as_two_operands_of_a_composite(device, rng):
    check(
        device,
        lambda x: sw.softmax_cross_entropy(x @ x, x) + sw.sum(sw.concat([x, x]) ** 2),
        lambda x: functional.cross_entropy(x @ x, x) + (torch.cat([x, x]) ** 2).sum(),
        normal(rng, 5, 5, dtype="float64"),
        order=2,
    )


def test_convolutional_classifier(device, rng):
    def ours(x, w, gamma, beta, v, labels):
        y, _, _ = sw.batch_norm_training(sw.conv2d(x, w, padding="same"), gamma, beta)
        y = sw.max_pool2d(sw.relu(y), 2, stride=2)
        return sw.softmax_cross_entropy(sw.reshape(y, (None, -1)) @ v / 8, labels)

    def theirs(x, w, gamma, beta, v, labels):
        y = functional.batch_norm(functional.conv2d(x, w, padding=1), None, None, gamma, beta, True)
        y = functional.max_pool2d(y.relu(), 2)
        return functional.cross_entropy(y.flatten(1) @ v / 8, labels)

    shapes = (9, 3, 8, 8), (12, 3, 3, 3), (12,), (12,), (192, 10)
    labels = np.eye(10, dtype=np.float32)[rng.integers(0, 10, 9)]
    check(device, ours, theirs, *(normal(rng, *shape) for shape in shapes), labels)


def test_attention_block(device, rng):
    def block(x, w, xp, normalize, permute):
        q, k, v = permute(xp.reshape(normalize(x) @ w / 4, (2, 9, 3, 2, 8)), (2, 0, 3, 1, 4))
        mixed = xp.softmax(q @ k.mT / 4, -1) @ v
        return x + xp.reshape(permute(mixed, (0, 2, 1, 3)), (2, 9, 16))

    check(
        device,
        lambda x, w: block(x, w, sw, sw.layer_norm, sw.permute_dims),
        lambda x, w: block(x, w, torch, lambda x: functional.layer_norm(x, [16]), torch.permute),
        normal(rng, 2, 9, 16),
        normal(rng, 16, 48),
    )
