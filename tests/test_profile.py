"""What `profile` counts and writes. No test holds a time against a number."""

import json

import numpy as np
import pytest

import stitchwork as sw
from stitchwork.graph.site import Site
from stitchwork.runtime.inspection import stopwatch


def doing(profile, name):
    return [step for step in profile.steps if name in [op.name for op in step.ops]]


def collatz(device):
    """From 27 it takes 111 trips, of which 41 are at odd numbers. The sort keeps it in steps."""
    graph = sw.Graph()
    n, x = graph.placeholder((), sw.int32), graph.placeholder((8,))

    def trip(n, x):
        return sw.cond(n % 2, lambda: [3 * n + 1, sw.sort(x)], lambda: [n // 2, sw.cos(x)])

    return sw.compile([n, x], sw.while_loop(lambda n, x: n > 1, trip, [n, x]), device=device)


def test_each_step_is_set_against_the_ceilings(compiled_device, rng):
    graph = sw.Graph()
    x, w = graph.placeholder((1024, 1024)), graph.constant(rng.random((1024, 1024), np.float32))
    f = sw.compile([x], [x @ w, x + 1], device=compiled_device)
    profile = f.profile(rng.random((1024, 1024), np.float32), runs=3)

    assert isinstance(profile, sw.Profile)
    ceilings = profile.ceilings
    assert isinstance(ceilings, sw.Ceilings)
    assert (profile.runs, profile.device, profile.explanation) == (3, f.device, f.explain())
    (product,), (addition,) = doing(profile, "matmul"), doing(profile, "add")
    assert isinstance(product, sw.ProfiledStep)
    assert (product.calls, addition.calls) == (1, 1)
    assert product.flops_per_second * product.seconds == pytest.approx(2 * 1024**3)
    assert addition.bytes_per_second * addition.seconds == pytest.approx(2 * 4 * 1024**2)
    for step in (product, addition):
        floors = {
            "memory": step.bytes_moved / ceilings.bytes_per_second,
            "compute": step.flops / ceilings.flops_per_second[sw.float32],
            "latency": ceilings.latency,
        }
        assert floors[step.bound] == max(floors.values())
        assert step.roofline_fraction == pytest.approx(max(floors.values()) / step.seconds)
    assert [line.split()[0] for line in str(profile).splitlines()[3:]] == ["step", "0", "1"]
    data = json.loads(json.dumps(profile.to_json()))
    assert data["steps"][product.number]["seconds"] == product.seconds
    assert list(data["ceilings"]["flops_per_second"]) == ["float32"]


def test_variables_stay_as_they_were_and_every_run_starts_from_them(compiled_device):
    graph = sw.Graph()
    trips, w = graph.variable(3), graph.variable(np.float32([3, 1, 2]))
    ordered = sw.for_loop(trips, lambda _, w: sw.sort(w) + 1, w)
    updates = [trips.assign(trips + 1), w.assign(ordered)]
    f = sw.compile([], [], updates=updates, device=compiled_device)

    assert {step.calls for step in doing(f.profile(runs=2), "sort")} == {3}
    assert (trips.value, w.value.tolist()) == (3, [3, 1, 2])
    f()
    assert (trips.value, w.value.tolist()) == (4, [4, 5, 6])


def test_it_counts_the_calls_in_loops_and_branches(compiled_device):
    f, x = collatz(compiled_device), np.ones(8, np.float32)
    profile = f.profile(27, x, runs=1)
    (loop,), (branch,) = ([x for x in profile.steps if x.kind == k] for k in ("loop", "branch"))
    assert (loop.calls, branch.calls) == (1, 111)
    assert {step.calls for step in doing(profile, "sort")} == {41}
    assert {step.calls for step in doing(profile, "cos")} == {70}
    inside = sum(step.seconds for step in profile.steps if step.parent == loop.number)
    assert inside <= loop.seconds + 1e-12 <= profile.seconds + 2e-12

    (untaken,) = doing(f.profile(1, x, runs=1), "cos")
    assert (untaken.calls, untaken.seconds, untaken.bound) == (0, 0, None)


def test_a_loop_that_is_one_kernel_is_timed_whole(compiled_device):
    x = sw.Graph().placeholder((8,))
    f = sw.compile([x], [sw.for_loop(5, lambda _, x: sw.sin(x), x)], device=compiled_device)
    profile = f.profile(np.ones(8, np.float32), runs=1)
    (loop,), (sine,) = [x for x in profile.steps if x.kind == "loop"], doing(profile, "sin")
    assert loop.calls == 1
    assert sine.calls == (None if loop.claimed_by == "one generated kernel" else 5)


def test_it_covers_phases_host_steps_and_loops_that_the_host_drives(compiled_device):
    x = sw.Graph().placeholder((None,))
    grown = sw.for_loop(4, lambda _, x: sw.concat([x, sw.sin(x)]), x[x > 0])
    f = sw.compile([x], [sw.rfft(grown)], device=compiled_device)
    profile = f.profile(np.float32([1, -1, 2]), runs=2)
    assert [x.calls for x in profile.steps if x.kind in ("readback", "loop")] == [1, 1]
    assert sum(step.calls for step in doing(profile, "sin")) == 4
    assert {step.calls for step in doing(profile, "rfft")} == {1}
    # The trips read 2, 4, 8 and 16 elements, and write twice as many.
    moved = sum(step.bytes_per_second * step.seconds for step in doing(profile, "sin"))
    assert moved == pytest.approx(4 * 3 * 30)


def test_the_trace_has_an_event_for_each_call_and_they_nest(compiled_device, tmp_path):
    profile = collatz(compiled_device).profile(27, np.ones(8, np.float32), runs=1)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert all({"name", "ph", "pid", "tid"} <= event.keys() for event in events)

    slices = [event for event in events if event["ph"] == "X"]
    steps = [event["args"]["step"] for event in slices]
    assert [steps.count(x.number) for x in profile.steps] == [x.calls for x in profile.steps]
    spans = [(round(x["ts"] * 1000), round((x["ts"] + x["dur"]) * 1000)) for x in slices]
    for number, (start, end) in zip(steps, spans, strict=True):
        parent = profile.steps[number].parent
        around = [span for k, span in zip(steps, spans, strict=True) if k == parent]
        assert parent is None or any(first <= start <= end <= last for first, last in around)


def test_an_input_may_be_named_runs():
    x = sw.Graph().placeholder((4,), name="runs")
    f, values = sw.compile([x], [x + 1], device="cpu"), np.ones(4, np.float32)
    assert f.profile({"runs": values}, runs=2).runs == 2
    assert 5 <= f.profile({x: values}).runs <= 100


def test_the_table_names_a_steps_ops_however_long_their_sites():
    x = sw.Graph().placeholder((4,))
    y = sw.cos(inner := sw.sin(x))
    inner.node.site, y.node.site = (Site("m.onnx", 0, letter * 100) for letter in "ab")
    profile = sw.compile([x], [y], device="cpu").profile(np.ones(4, np.float32), runs=1)
    assert str(profile).endswith(f"elementwise: sin, cos at m.onnx:'{'a' * 100}' and 1 more")


def test_a_run_with_no_steps_has_a_profile(compiled_device):
    x = sw.Graph().placeholder((0,))
    profile = sw.compile([x], [x + 1], device=compiled_device).profile(np.ones(0, np.float32))
    assert (profile.steps, profile.seconds) == ((), 0)
    assert "0 s on" in str(profile)


def test_what_cannot_be_profiled_is_refused(monkeypatch):
    f, x = collatz("cpu"), np.ones(8, np.float32)
    for runs in (0, -1, 1.5, "3"):
        with pytest.raises(sw.FeedError, match="runs must be a positive integer"):
            f.profile(27, x, runs=runs)
    with pytest.raises(sw.FeedError, match="no feed for"):
        f.profile(27)
    with pytest.raises(sw.DeviceError, match="reference device cannot be profiled"):
        f.recompile("reference").profile(27, x)
    monkeypatch.setattr(stopwatch, "MOST_TICKS", 100)
    with pytest.raises(sw.DeviceError, match="makes its loops shorter"):
        f.profile(27, x)
