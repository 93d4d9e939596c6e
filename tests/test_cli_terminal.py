"""The command as a process: its help, its exit status, its streams and signals."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from command_line import call, document, failure, printed, rows, save_onnx, save_package

import stitchwork as sw
from stitchwork.cli import terminal
from stitchwork.cli.app import app
from stitchwork.cli.commands import run

HOSTILE = "[bold]a[/x] :smile: \x1b[2J\x9b\u202e\r\nb"
ESCAPED = r"[bold]a[/x] :smile: \x1b[2J\x9b\u202e\r\nb"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("STITCHWORK_DEVICE", "reference")
    return save_package(tmp_path / "m.swpkg", {"x": [(2,)]}, lambda x: {"y": x + 1})


def started(*arguments, **streams):
    return subprocess.Popen([sys.executable, "-m", "stitchwork", *arguments], **streams)


def test_the_manual_has_every_command_and_option():
    manual = (Path(__file__).parent.parent / "docs/command.md").read_text("utf-8")
    commands = typer.main.get_command(app).commands
    assert list(commands) == re.findall(r"^## `(\w+)`", manual, re.MULTILINE)
    options = {x.opts[0] for command in commands.values() for x in command.params}
    options = {name for name in options if name.startswith("--")} | {"--help", "--version"}
    assert options == set(re.findall(r"--[a-z][a-z-]+", manual))


def test_no_arguments_give_the_help():
    assert "Run a model once" in printed()


def test_version():
    assert printed("--version") == f"stitchwork {sw.__version__}\n"


def test_help_and_packages_need_no_onnx(model):
    onnx_file = save_onnx(model.with_suffix(".onnx"), np.eye(2, dtype=np.float32))
    program = """
import sys
from stitchwork.cli import main
assert main(["--help"]) == 0 and not {"onnx", "llvmlite", "scipy"} & set(sys.modules)
sys.modules["onnx"] = None
assert main(["run", sys.argv[1], "x=1"]) == 0
assert main(["run", sys.argv[2], "x=1"]) == 1
"""
    command = [sys.executable, "-c", program, model, onnx_file]
    process = subprocess.run(command, capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 0 and "stitchwork[onnx]" in line


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("launch", "launch"),
        ("run", "MODEL"),
        ("run m.onnx --outptu y.npy", "--outptu"),
        ("run m.onnx --precision int8", "bfloat16"),
        ("bench m.onnx --runs 0", "--runs"),
    ],
)
def test_usage_errors(arguments, named):
    assert named in failure(*arguments.split(), status=2)


def test_an_unknown_device(model):
    assert "unknown device 'tpu'" in failure("run", model, "x=1", "--device", "tpu", "--json")


def test_a_fault_of_ours_is_one_line_unless_a_traceback_is_wanted(model, monkeypatch):
    monkeypatch.setattr(run, "open_model", lambda *arguments: {}["key"])
    line = "stitchwork: error: unexpected KeyError: 'key'; STITCHWORK_TRACEBACK=1 shows where\n"
    assert call("run", model) == (1, "", line)
    monkeypatch.setenv("STITCHWORK_TRACEBACK", "1")
    with pytest.raises(KeyError):
        call("run", model)


def test_names_stay_text(model):
    save_package(model, {HOSTILE: [(2,)]}, lambda x: {HOSTILE: x + 1}, name=HOSTILE)
    for text in (
        printed("run", model, f"{HOSTILE}=1"),
        printed("inspect", model),
        printed("bench", model, "--runs", 1),
        failure("run", model),
        failure("run", HOSTILE),
    ):
        assert ESCAPED in text and text.replace("\n", "").isprintable()
    assert document("inspect", model)["inputs"][0]["name"] == HOSTILE


def test_long_names_stay_whole(model):
    save_package(model, {"n" * 300: [(2,)]}, lambda x: {"y": x + 1})
    assert ["n" * 300, "float32[2]"] in rows("inspect", model)


def test_characters_that_the_terminal_lacks(monkeypatch):
    with open(os.devnull, "w", encoding="ascii") as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        assert terminal.escaped("größe \udcff") == r"gr\xf6\xdfe \udcff"


def test_a_closed_pipe_is_quiet_and_so_is_graphviz(model):
    arguments = "inspect", model, "--svg", model.with_suffix(".svg")
    reader, writer = os.pipe()
    os.close(reader)
    with started(*arguments, stdout=writer, stderr=subprocess.PIPE) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_terminal_sees_progress_and_ctrl_c_is_quiet(model, monkeypatch):
    def forever(x):
        return {"y": sw.while_loop(lambda y: (y > 0, [y]), lambda y: [y * y], [x])[0]}

    endless = save_package(model.with_name("[red]loop"), {"x": [()]}, forever)
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    shown = b""
    with started("run", endless, "x=1", "--json", stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        try:
            while shown.count(b"running [red]loop") < 3:
                shown += os.read(ours, 1024)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stdout.read()) == (130, b"")
        finally:
            process.kill()
    shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert b"Traceback" not in shown and b"error" not in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")  # The cursor is back.
