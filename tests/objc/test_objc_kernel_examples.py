import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples" / "objc"


def output_of(script, device):
    command = [sys.executable, "-m", "stitchwork.objc", EXAMPLES / script]
    environment = os.environ | {"STITCHWORK_DEVICE": device}
    output = subprocess.check_output(command, env=environment, text=True)
    assert f" on {device}" in output
    return output


def test_restored_statistics_match_numpy(compiled_device):
    output = output_of("batch_statistics.py", compiled_device)

    found, expected = np.float64(re.findall(r"-?\d+\.\d+", output)).reshape(2, 2, 3).swapaxes(0, 1)
    assert "without the border" in output
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4)
    np.testing.assert_allclose(found, [[0, 10, 1000], [1, 4, 9]], rtol=0.05, atol=0.05)


def test_the_lstm_learns_to_remember(compiled_device):
    losses = np.float64(re.findall(r"loss (\S+)", output_of("train_lstm.py", compiled_device)))

    without_memory = 1 / 12  # The variance of its inputs.
    assert losses[0] > 0.8 * without_memory and losses[-1] < without_memory / 20
