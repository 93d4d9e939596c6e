"""Recurrent layers. The inventory says which operands each selector takes."""

import numpy as np
import recurrent_oracle
import torch
from oracle import normal

from selector_cases.images import snake
from selector_cases.table import SELECTORS, case, descriptor, enum

STEPS, ROWS, INPUTS, UNITS = 3, 2, 5, 4
ACTIVATIONS = enum("RNNActivation")
LAYERS = {"singleGateRNN": "rnn", "LSTM": "lstm", "GRU": "gru"}
DIFFERENTIATED = {
    "rnn": ["inputWeight", "bias", "initState"],
    "lstm": ["inputWeight", "bias", "peephole", "initState", "initCell"],
    "gru": ["inputWeight", "bias", "initState", "secondaryBias"],
}
"""After the source and the recurrent weight, in the order of the results."""
SETTINGS = {
    "rnn": [{}, {"bidirectional": True, "activation": "Tanh"}, {"reverse": True, "training": True}],
    "lstm": [
        {},
        {"bidirectional": True, "produceCell": True, "forgetGateLast": True},
        {
            "reverse": True,
            "training": True,
            "inputGateActivation": "HardSigmoid",
            "forgetGateActivation": "Tanh",
            "cellGateActivation": "Sigmoid",
            "outputGateActivation": "Relu",
            "activation": "None",
        },
    ],
    "gru": [
        {},
        {"bidirectional": True, "resetGateFirst": True, "resetAfter": True},
        {
            "reverse": True,
            "training": True,
            "flipZ": True,
            "updateGateActivation": "HardSigmoid",
            "resetGateActivation": "Tanh",
            "outputGateActivation": "None",
        },
    ],
}


def operands(rng, kind, words, directions):
    gates, width = recurrent_oracle.GATES[kind] * UNITS, directions * UNITS
    pair = [2] * (directions - 1)
    shapes = {
        "source": (STEPS, ROWS, INPUTS if "inputWeight" in words else directions * gates),
        "recurrentWeight": (*pair, gates, UNITS),
        "inputWeight": (directions * gates, INPUTS),
        "bias": (directions * gates,),
        "peephole": (*pair, gates),
        "secondaryBias": (width,),
        "zState": (STEPS, ROWS, directions * gates),
        **dict.fromkeys(["mask", "sourceGradient"], (STEPS, ROWS, width)),
        # PyTorch gives the states of two directions a leading axis.
        **dict.fromkeys(
            ["initState", "initCell", "stateGradient", "cellGradient"],
            (1, ROWS, width)[2 - directions :],
        ),
    }
    return {word: normal(rng, *shapes[word]) / 2 for word in words if word in shapes}


def one_case(rng, selector, kind, settings, is_nil):
    words = ["source", *selector.split(":")[1:-2]]
    optional = [kind.endswith("?") for _, kind in SELECTORS[selector]["args"]]
    present = [w for k, w in enumerate(words) if not (optional[k] and is_nil(k))]
    given = operands(rng, kind, present, 1 + settings.get("bidirectional", False))
    xs = {w: torch.tensor(np.float64(x), requires_grad=True) for w, x in given.items()}
    options = {snake(name): snake(x) if isinstance(x, str) else x for name, x in settings.items()}
    options |= {
        snake(w).replace("init_", "initial_"): xs[w]
        for w in [*DIFFERENTIATED[kind], "mask"]
        if w in xs
    }

    def layer(**changes):
        return recurrent_oracle.layer(
            kind, xs["source"], xs["recurrentWeight"], **options | changes
        )

    states = 1 + (kind == "lstm")
    if "sourceGradient" in xs:
        ys = layer(training=True)
        saved = {"zState": ys[-1], "cellOutputFwd": ys[-2], "outputFwd": ys[0]}
        given |= {word: np.float32(y.detach().numpy()) for word, y in saved.items()}
        seeds = zip(["sourceGradient", "stateGradient", "cellGradient"], ys, strict=False)
        loss = sum((y * xs[w].detach()).sum() for w, y in seeds if w in xs)
        wrt = [xs[w] for w in ["source", "recurrentWeight", *DIFFERENTIATED[kind]] if w in xs]
        results = torch.autograd.grad(loss, wrt, materialize_grads=True)
    else:
        first, *others = layer()
        results = [first, *others[states:]]
    name = "SingleGateRNN" if kind == "rnn" else kind.upper()
    d = descriptor(name, **{name: ACTIVATIONS.get(x, x) for name, x in settings.items()})
    return case(selector, *map(given.get, words), d, gives=[y.detach().numpy() for y in results])


def cases(rng):
    for name, kind in LAYERS.items():
        for start in f"{name}With", f"{name}GradientsWith":
            longest, *others = sorted((x for x in SELECTORS if x.startswith(start)), key=len)[::-1]
            plain, both_ways, unusual = SETTINGS[kind]
            yield one_case(rng, longest, kind, both_ways, lambda k: False)
            yield one_case(rng, longest, kind, unusual, lambda k: k % 2)
            for selector in others:
                yield one_case(rng, selector, kind, plain, lambda k: False)
