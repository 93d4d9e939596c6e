"""MPSGraph's explicit gradient ops, and the losses and normalizations that they belong to."""

import torch
from torch.nn import functional

import stitchwork as sw
from op_cases.table import N, between, case, normal

X = normal(N, 5, 37)


def back(function, grad, x):
    return torch.autograd.grad(function(x), x, grad, create_graph=True)[0]


case(
    "pullback of a convolution, given shapes",
    lambda g, x, w: (
        sw.pullback(sw.conv2d, g, sw.shape(x), w, stride=2),
        sw.pullback(sw.conv2d, g, x, weights=(4, 3, 3, 3), stride=2, wrt="weights"),
    ),
    lambda g, x, w: (
        torch.nn.grad.conv2d_input(x.shape, w, g, stride=2),
        torch.nn.grad.conv2d_weight(x, w.shape, g, stride=2),
    ),
    normal(N, 4, 3, 5),
    normal(N, 3, 8, 11),
    normal(4, 3, 3, 3),
)
case(
    "pullback of activations",
    lambda g, x: (
        sw.pullback(sw.sigmoid, g, x),
        sw.pullback(sw.relu, g, x),
        sw.pullback(sw.leaky_relu, g, x, 0.25),
        sw.pullback(sw.multiply, g, x, x, wrt=1),
    ),
    lambda g, x: (
        back(torch.sigmoid, g, x),
        g * (x > 0),
        back(lambda x: functional.leaky_relu(x, 0.25), g, x),
        g * x,
    ),
    X,
    X,
)
case(
    "pullback of several results",
    lambda g, h, x: sw.pullback(sw.moments, [g, h], x, axis=-1, wrt=[0]),
    lambda g, h, x: back(lambda x: torch.var_mean(x, -1, correction=0), [h, g], x),
    normal(N, 5),
    normal(N, 5),
    X,
)
case(
    "softmax_gradient",
    lambda g, x: sw.softmax_gradient(g, sw.softmax(x, 1), 1),
    lambda g, x: back(lambda x: x.softmax(1), g, x),
    X,
    X,
)


def cross_entropy(x, labels, reduction):
    return functional.cross_entropy(x, labels, reduction=reduction)


for reduction in ("none", "sum", "mean"):
    case(
        f"softmax_cross_entropy {reduction}",
        lambda x, y, r=reduction: sw.softmax_cross_entropy(x, y, axis=1, reduction=r),
        lambda x, y, r=reduction: cross_entropy(x, y, r),
        X,
        between(0, 1, N, 5, 37),
    )

case(
    "normalize",
    lambda x, m, v, a, b: sw.normalize(x, m, v, a, b, epsilon=0.1),
    lambda x, m, v, a, b: (x - m) / (v + 0.1).sqrt() * a + b,
    X,
    normal(5, 1),
    between(0.5, 2, 5, 1),
    normal(37),
    normal(N, 1, 1),
)


def normalized_in_torch(g, x, gamma, axis):
    variance, mean = torch.var_mean(x, axis, correction=0, keepdim=True)
    y = (x - mean) / (variance + 1e-5).sqrt()
    (for_x,) = torch.autograd.grad(y * gamma, x, g, create_graph=True)
    return for_x, (g * y).sum(axis, keepdim=True), g.sum(axis, keepdim=True)


for label, gamma in {"per channel": normal(5, 1), "per element": normal(37)}.items():
    case(
        f"normalize_gradients with gamma {label}",
        lambda g, x, a: sw.normalize_gradients(
            g, x, *sw.moments(x, axis=2, keepdims=True), a, axis=2
        ),
        lambda g, x, a: normalized_in_torch(g, x, a, 2),
        X,
        X,
        gamma,
        order=0,
    )
