"""SGD and Adam, against NumPy in float64. Epsilon is placed as in MPSGraph, not as in PyTorch."""

import numpy as np
import pytest
from oracle import FLOATS, assert_close, normal, run, uniform

import stitchwork as sw


def adam(w, g, m, v, rate, step, beta1=0.9, beta2=0.999, epsilon=1e-8, peak=0):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    rate *= np.sqrt(1 - beta2**step) / (1 - beta1**step)
    return w - rate * m / (np.sqrt(np.maximum(v, peak)) + epsilon), m, v


@pytest.mark.parametrize("dtype", FLOATS)
def test_pure_steps(device, rng, dtype):
    arrays = *normal(rng, 3, 5, 37, dtype=dtype), *uniform(rng, 0, 1, 2, 5, 37, dtype=dtype)
    settings = {"beta1": 0.75, "beta2": 0.5, "epsilon": 0.125}

    def build(w, g, m, v, peak, rate):
        powers = {"beta1_power": 0.75**3, "beta2_power": 0.5**3}
        return [
            sw.sgd(w, g, rate),
            *sw.adam(w, g, m, v, 0.25),
            *sw.adam(w, g, m, v, rate, **settings, **powers, maximum_velocity=peak),
        ]

    w, g, m, v, peak = (x.astype(np.float64) for x in arrays)
    capped = adam(w, g, m, v, 0.5, 3, **settings, peak=peak)
    expected = [w - 0.5 * g, *adam(w, g, m, v, 0.25, np.inf), *capped, np.maximum(capped[2], peak)]
    results = run(device, build, *arrays, np.array(0.5, dtype))
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_close(result, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("updates", [sw.sgd_updates, sw.adam_updates])
def test_fitting_a_line(device, rng, updates, dtype):
    graph = sw.Graph()
    x, rate = graph.placeholder((None, 7), dtype), graph.placeholder((), dtype)
    variables = [graph.variable(normal(rng, *shape, dtype=dtype)) for shape in [(7, 3), ()]]
    loss = sw.mean((x @ variables[0] + variables[1] - 1) ** 2)
    assigns = updates(variables, sw.gradients(loss, variables), rate)
    step = sw.compile([x, rate], [loss], updates=assigns, device=device)

    states = [(w.value.astype(np.float64), 0, 0) for w in variables]
    for number in range(1, 7):
        batch, size = normal(rng, 8 + number % 3, 7, dtype=dtype), 2.0**-number
        error = batch @ states[0][0] + states[1][0] - 1
        assert_close(step(batch, size)[0], np.mean(error**2))
        grads = [2 * batch.T @ error / error.size, 2 * error.mean()]
        states = [
            adam(w, g, m, v, size, number) if updates is sw.adam_updates else (w - size * g, m, v)
            for (w, m, v), g in zip(states, grads, strict=True)
        ]
    for variable, (w, _, _) in zip(variables, states, strict=True):
        assert_close(variable.value, w)


def test_adam_keeps_the_state_of_a_half_variable_in_float32(device):
    graph = sw.Graph()
    w, grad = graph.variable(np.float16([1, 1])), graph.constant(np.float16([1e-4, 0]))
    sw.run({}, [], updates=sw.adam_updates([w], [grad], 0.25), device=device)
    assert_close(w.value, adam(np.ones(2), np.array([1e-4, 0]), 0, 0, 0.25, 1)[0])
