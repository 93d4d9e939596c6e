import json
import os

import numpy as np
import pytest
from plans import all_work, steps

import stitchwork as sw
from benchmarks import chart, limits
from benchmarks.__main__ import main
from benchmarks.engines import ENGINES
from benchmarks.harness import relative_error
from benchmarks.rows import ROWS
from benchmarks.workload import Row
from benchmarks.workloads.bert import BertOnNewLengths
from benchmarks.workloads.normalization import Softmax
from benchmarks.workloads.tiny import TinyClassifier


class WrongAxis(Softmax):
    def with_stitchwork(self, x):
        return [sw.softmax(x, 0)]


class CrashingPeer(Softmax):
    def with_numpy(self, x):
        os._exit(3)


class AnyLength(Softmax):
    def generate_shapes(self, rng):
        feeds = [[self.normal(rng, (5, length))] for length in range(2, 17)]
        return feeds[:3], feeds[3:]

    def executable(self, feeds, device):
        x = sw.Graph().placeholder((5, None))
        return sw.compile([x], self.with_stitchwork(x), device=device)


class StaleLength(AnyLength):
    def with_stitchwork(self, x):
        return [sw.softmax(x[:, :4])]


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*workloads, timed="calls", peer="numpy"):
        rows = [Row(f"row{k}", w, 1, (peer,), timed) for k, w in enumerate(workloads)]
        monkeypatch.setitem(ROWS, "cpu", rows)
        status = main(["--device", "cpu", "--turns", "1", "--json", str(tmp_path / "out.json")])
        return status, json.loads((tmp_path / "out.json").read_text())["results"]

    monkeypatch.setattr("benchmarks.ceilings.Ceilings._rate", lambda *_: 1e9)
    return run


@pytest.mark.parametrize("timed", ["calls", "first result"])
def test_a_row_reports_ours_the_peer_and_the_ratio(run, capsys, timed):
    status, (result,) = run(Softmax((5, 7)), timed=timed)

    assert status == 0
    assert result["ratio"] == result["seconds"]["numpy"] / result["seconds"]["stitchwork"]
    assert f"{result['ratio']:.2f}x" in capsys.readouterr().out
    if timed == "calls":
        floor = 2 * 5 * 7 * 4 / 1e9
        assert result["share_of_ceiling"] == floor / result["seconds"]["stitchwork"]


@pytest.mark.parametrize("timed", ["calls", "first result"])
def test_a_wrong_result_is_given_no_time(run, timed):
    status, (result,) = run(WrongAxis((5, 7)), timed=timed)

    assert status == 1
    assert "wrong result" in result["failures"]["stitchwork"]
    assert list(result["seconds"]) == ["numpy"]


def test_a_call_with_numpy_in_and_out_agrees_with_its_peer(run):
    status, (result,) = run(TinyClassifier((1, 16)))

    assert status == 0 and list(result["seconds"]) == ["stitchwork", "numpy"]


def test_a_warm_start_is_checked_and_timed_in_new_processes(run):
    pytest.importorskip("onnxruntime")

    status, (result,) = run(Softmax((5, 7)), timed="warm start", peer="onnxruntime")

    assert status == 0 and list(result["seconds"]) == ["stitchwork", "onnxruntime"]


def test_new_shapes_are_checked_and_timed(run):
    status, (right, wrong) = run(AnyLength((5, 7)), StaleLength((5, 7)), timed="new shapes")

    assert status == 1 and list(right["seconds"]) == ["stitchwork", "numpy"]
    assert "wrong result" in wrong["failures"]["stitchwork"]


def test_bert_is_given_each_length_once_and_agrees_with_its_peer(rng):
    import torch  # Not above, since the engines' processes import this file.

    bert = BertOnNewLengths((2, 24), layers=1, width=24, count=12)
    first, timed = bert.generate_shapes(rng)
    assert len(timed) == 12 and len({feeds[0].shape for feeds in first + timed}) == 15

    ours = [np.asarray(y) for y in bert.executable(first[0], "cpu")(*timed[0])]
    theirs = bert.with_torch("cpu", lambda function: function)(*map(torch.from_numpy, timed[0]))
    assert relative_error(ours, [y.numpy() for y in theirs]) < bert.tolerance


def test_a_crashing_peer_costs_only_its_own_cell(run, capsys):
    _, (crashed, after) = run(CrashingPeer((5, 7)), Softmax((5, 7)))

    assert crashed["failures"] == {"numpy": "crashed with exit code 3"}
    assert "unchecked" in capsys.readouterr().out
    assert after["ratio"] is not None


@pytest.mark.parametrize("wrong", [[1, np.nan], [1, np.inf], [1, 2.1], [[1, 2]]])
def test_any_one_bad_result_fails_the_check(wrong):
    right = np.array([1.0, 2.0])

    assert not relative_error([right, np.array(wrong)], [right, right]) <= 1e-2


@pytest.mark.parametrize("device", ROWS)
def test_rows_have_distinct_names_and_known_peers(device):
    assert len({row.name for row in ROWS[device]}) == len(ROWS[device])
    assert {peer for row in ROWS[device] for peer in row.peers} <= set(ENGINES)


@pytest.mark.parametrize(("heading", "device"), [("GPU", "cuda"), ("CPU", "cpu")])
def test_the_published_tables_and_charts_have_every_row(heading, device):
    bars = list(chart.bars_in((chart.DOCS / "performance.md").read_text(), heading))
    drawing = (chart.DOCS / f"{heading.lower()}-ratios.svg").read_text()

    assert {bar.name: bar.target for bar in bars} == {row.name: row.target for row in ROWS[device]}
    assert all(f">{bar.name}<" in drawing for bar in bars)


@pytest.mark.parametrize("name", ["LSTM steps", "loop trips"])
def test_a_plan_does_not_grow_with_its_steps_or_trips(name):
    def compiled(count):
        x = sw.Graph().placeholder((16, limits.WIDTH))
        return sw.compile([x], [limits.GROWING[name](x, count)], device="cpu")

    assert len(all_work(steps(compiled(1000)))) == len(all_work(steps(compiled(10_000))))
