"""Normalization, the loss, gradients and optimizers."""

from functools import partial

import numpy as np
from oracle import normal, uniform

from selector_cases.table import case, enum, f32, in_torch, pulled_back

STATISTICS = "WithIncomingGradientTensor:sourceTensor:meanTensor:varianceTensor:"
ADAM_STATE = "valuesTensor:momentumTensor:velocityTensor:maximumVelocityTensor:gradientTensor:"
EPSILON = 0.01


def normalized(x, gamma, beta):
    mean, variance = x.mean((0, 2), keepdim=True), x.var((0, 2), correction=0, keepdim=True)
    return (x - mean) / (variance + EPSILON).sqrt() * gamma + beta


def loss(reduction, labels, logits):
    each = -(logits.new_tensor(labels) * logits.log_softmax(1)).sum(1, keepdim=True)
    total = each.sum().reshape(1, 1, 1)
    return {"Sum": total, "Mean": total / each.numel()}.get(reduction, each)


def cases(rng):
    x, g = normal(rng, 2, 2, 3, 4)
    gamma, beta = normal(rng, 2, 1, 3, 1)
    moments, axes = (x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)), [0, -1]
    forward = "normalizationWithTensor:meanTensor:varianceTensor:gammaTensor:betaTensor:epsilon:"
    backward = (
        f"normalizationGradient{STATISTICS}gammaTensor:gammaGradientTensor:betaGradientTensor:"
        "reductionAxes:epsilon:"
    )
    yield case(
        forward, x, *moments, gamma, beta, EPSILON, gives=in_torch(normalized, x, gamma, beta)
    )
    yield case(forward, x, *moments, None, beta, EPSILON, gives=in_torch(normalized, x, 1, beta))
    yield case(forward, x, *moments, gamma, None, EPSILON, gives=in_torch(normalized, x, gamma, 0))
    for_x, for_gamma, for_beta = pulled_back(normalized, g, x, gamma, beta)
    yield case(
        backward, g, x, *moments, gamma, f32(for_gamma), f32(for_beta), axes, EPSILON, gives=for_x
    )
    yield case(backward, g, x, *moments, None, None, None, axes, EPSILON, gives=for_x / gamma)
    selector = f"normalizationGammaGradient{STATISTICS}reductionAxes:epsilon:"
    yield case(selector, g, x, *moments, axes, EPSILON, gives=for_gamma)
    selector = "normalizationBetaGradientWithIncomingGradientTensor:sourceTensor:reductionAxes:"
    yield case(selector, g, x, axes, gives=for_beta)

    labels, rest = uniform(rng, 0, 1, *x.shape), "labelsTensor:axis:reductionType:"
    for name, reduction in enum("LossReductionType").items():
        y = in_torch(partial(loss, name, labels), x)
        yield case(f"softMaxCrossEntropyWithSourceTensor:{rest}", x, labels, -2, reduction, gives=y)
        seed = f32(3) if name in ("Axis", "Sum") else normal(rng, *y.shape)
        (for_x,) = pulled_back(partial(loss, name, labels), seed + 0 * y, x)
        selector = f"softMaxCrossEntropyGradientWithIncomingGradientTensor:sourceTensor:{rest}"
        yield case(selector, seed, x, labels, 1, reduction, gives=for_x)

    def product(p):
        p.kept["sources"] = a, b, _ = p.fed(x), p.variable(gamma), p.fed(beta)
        return p("multiplicationWithPrimaryTensor:secondaryTensor:", a, b)

    yield case(
        "gradientForPrimaryTensor:withTensors:",
        product,
        lambda p: p.kept["sources"],
        then=lambda p, found: [found[source] for source in p.kept["sources"]],
        gives=[gamma + 0 * x, x.sum((0, 2), keepdims=True), 0 * beta],
    )

    descend = "stochasticGradientDescentWithLearningRateTensor:valuesTensor:gradientTensor:"
    yield case(descend, f32([0.5]), x, g, gives=x - 0.5 * g)
    yield case(descend, f32([0.5]), f32(3), f32(4), gives=f32(1), needs_rank=True)
    yield case(
        "applyStochasticGradientDescentWithLearningRateTensor:variable:gradientTensor:",
        f32(0.5),
        lambda p: p.variable(x).operation(),
        g,
        then=lambda p, step: p.after([step], p.variable(x)),
        gives=x - 0.5 * g,
    )

    m, (v, peak) = normal(rng, *x.shape), uniform(rng, 0, 1, 2, *x.shape)
    rate, beta1, beta2, epsilon, *powers = map(f32, [0.1, 0.8, 0.9, 0.05, 0.64, 0.81])
    new_m, new_v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
    settings = "LearningRateTensor:beta1Tensor:beta2Tensor:epsilonTensor:"
    for start, extra, step in [
        (f"adamWithCurrent{settings}", [], rate),
        (f"adamWith{settings}beta1PowerTensor:beta2PowerTensor:", powers, rate * 0.19**0.5 / 0.36),
    ]:
        for most, kept in (None, []), (peak, [np.maximum(peak, new_v)]):
            new = x - step * new_m / (np.sqrt([new_v, *kept][-1]) + epsilon)
            arguments = rate, beta1, beta2, epsilon, *extra, x, m, v, most, g
            yield case(start + ADAM_STATE, *arguments, gives=[new, new_m, new_v, *kept])
