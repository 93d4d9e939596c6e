"""Trains the example's network on unequal parts of each batch, and saves its variables."""

import numpy as np
from in_float64 import digits_network
from train_digits_on_ranks import compile_step

from stitchwork import distributed

CUTS = {2: [[13], [30], [0]], 3: [[7, 31], [20, 21], [25, 25]]}


def check_training(folder):
    data, network = np.load(f"{folder}/batches.npz"), digits_network()
    step, cuts = compile_step(network, None), CUTS[distributed.size()]
    for number, batch in enumerate(zip(data["images"], data["labels"], strict=True)):
        own = (np.split(x, cuts[number % len(cuts)])[distributed.rank()] for x in batch)
        step(*own, data["rate"])
    np.savez(f"{folder}/rank{distributed.rank()}.npz", *(w.value for w in step.variables))
