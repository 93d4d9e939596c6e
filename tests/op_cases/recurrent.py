from recurrent_oracle import GATES, layer

import stitchwork as sw
from op_cases.table import N, between, case

UNITS = 19

for kind, options in {
    "rnn": {"activation": "relu"},
    "lstm": {"input_gate_activation": "hard_sigmoid", "activation": "none"},
    "gru": {"reverse": True},
}.items():
    case(
        f"recurrent {kind}",
        lambda *xs, k=kind, o=options: getattr(sw, k)(*xs, **o),
        lambda *xs, k=kind, o=options: layer(k, *xs, **o),
        between(-1, 1, 3, N, 5),
        between(-0.3, 0.3, GATES[kind] * UNITS, UNITS),
        between(-0.5, 0.5, GATES[kind] * UNITS, 5),
        large=19,
    )
