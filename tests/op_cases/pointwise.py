"""The ops whose own modules of tests go into their types and special values."""

import torch
from torch.nn import functional

import stitchwork as sw
from op_cases.table import N, between, case, integers, normal

X, POSITIVE, WORDS = normal(N, 37), between(0.1, 0.9, N, 37), integers(0, 9, N, 37)


def alike(label, names, others, *inputs, **options):
    """One case for ops that PyTorch has under the same name, or that `others` spells out."""
    theirs = {
        name: getattr(torch, name, None) or getattr(functional, name) for name in names.split()
    }
    theirs |= others
    case(
        label,
        lambda *xs: [getattr(sw, name)(*xs) for name in theirs],
        lambda *xs: [function(*xs) for function in theirs.values()],
        *inputs,
        **options,
    )


alike(
    "unary arithmetic",
    "positive negative abs square sign floor ceil trunc round relu leaky_relu elu gelu silu"
    " softplus",
    {
        "stop_gradient": torch.detach,
        "hard_sigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "layer_norm": lambda x: functional.layer_norm(x, x.shape[1:]),
    },
    X,
)
alike(
    "unary transcendentals",
    "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sigmoid erf"
    " sin cos tan asin acos atan sinh cosh tanh asinh atanh",
    {"exp10": lambda x: 10**x},
    POSITIVE,
    order=0,
)
alike("unary above one", "acosh", {}, between(1.5, 9, N, 37))
alike("unary predicates", "isnan isinf isfinite signbit logical_not", {}, X)
alike(
    "binary arithmetic",
    "add subtract multiply divide floor_divide remainder fmod copysign maximum minimum pow hypot"
    " logaddexp atan2 not_equal less less_equal greater greater_equal",
    {"equal": torch.eq, "divide_no_nan": torch.divide, "floor_modulo": torch.remainder},
    POSITIVE,
    between(0.5, 2, 37),
    order=0,
)
alike(
    "binary logic",
    "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift"
    " bitwise_right_shift",
    {
        "logical_nand": lambda a, b: (a == 0) | (b == 0),
        "logical_nor": lambda a, b: (a == 0) & (b == 0),
        "logical_xnor": lambda a, b: (a == 0) == (b == 0),
    },
    WORDS,
    WORDS,
)
alike(
    "unary bits",
    "",
    {
        "bitwise_invert": torch.bitwise_not,
        "bitwise_count": lambda x: sum(x >> k & 1 for k in range(4)),
    },
    WORDS,
)
case(
    "clip and choose",
    lambda x, y: [
        sw.clip(x, -0.5, y),
        sw.where(x > y, x, y * y),
        sw.round(x * 4, ties="away"),
        sw.maximum(x, y, propagate_nan=False) - sw.minimum(x, -y, propagate_nan=False),
    ],
    lambda x, y: [
        x.clamp(min=-0.5).clamp(max=y),
        torch.where(x > y, x, y * y),
        (x * 4 + x.sign() / 2).trunc(),
        torch.maximum(x, y) - torch.minimum(x, -y),
    ],
    X,
    POSITIVE,
)

REDUCTIONS = {
    "sum": torch.sum,
    "prod": torch.prod,
    "mean": torch.mean,
    "var": lambda x, axis: x.var(axis, correction=0),
    "std": lambda x, axis: x.std(axis, correction=0),
    "max": torch.amax,
    "min": torch.amin,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
    "any": torch.any,
    "all": torch.all,
}
case(
    "reductions",
    lambda x: [getattr(sw, name)(x, axis=1) for name in REDUCTIONS],
    lambda x: [function(x, 1) for function in REDUCTIONS.values()],
    between(0.5, 1.5, N, 37),
)


def batch_norms(x, gamma):
    variance, mean = torch.var_mean(x, 0, correction=0)
    return (x - mean) / (variance + 1e-5).sqrt() * gamma, (x - gamma) / (gamma + 1e-5).sqrt()


case(
    "batch_norm",
    lambda x, a: (sw.batch_norm_training(x, a)[0], sw.batch_norm(x, a, a)),
    batch_norms,
    normal(19, 37),
    between(0.5, 2, 37),
)


def steps(w, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return w - 0.5 * g, w - 0.5 * m / (v.sqrt() + 1e-8), m, v


case(
    "optimizers",
    lambda w, g, m, v: (sw.sgd(w, g, 0.5), *sw.adam(w, g, m, v, 0.5)),
    steps,
    X,
    X,
    X,
    POSITIVE,
    order=0,
)
