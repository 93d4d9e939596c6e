"""Scripts run unchanged, the examples among them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples" / "objc"


def run_script(*arguments, device="cpu"):
    command = [sys.executable, "-m", "stitchwork.objc", *map(str, arguments)]
    environment = os.environ | {"STITCHWORK_DEVICE": device}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def output_of(example, device, *arguments):
    finished = run_script(EXAMPLES / example, *arguments, device=device)
    assert finished.returncode == 0, finished.stderr
    assert f" on {device}" in finished.stdout
    return finished.stdout


def test_a_script_gets_its_frameworks_arguments_neighbours_and_exit_code(tmp_path):
    (tmp_path / "neighbour.py").write_text("from MetalPerformanceShadersGraph import *")
    (tmp_path / "a script.py").write_text(
        "import sys, objc, Metal, neighbour\n"
        "from Foundation import NSData\n"
        "with objc.autorelease_pool():\n"
        "    print(__name__, sys.argv[1:], neighbour.MPSDataTypeUInt8, neighbour.NSData is NSData)\n"
        "sys.exit(3)"
    )
    finished = run_script(tmp_path / "a script.py", "--help", "x")
    assert (finished.stdout, finished.returncode) == ("__main__ ['--help', 'x'] 8 True\n", 3)
    assert "there is no file 'absent.py'" in run_script("absent.py").stderr


def test_digits_train_with_two_steps_in_flight(compiled_device):
    output = output_of("train_digits.py", compiled_device, 2)

    assert float(re.search(r"([\d.]+)%", output)[1]) > 90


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
