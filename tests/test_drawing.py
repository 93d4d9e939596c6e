"""Drawings, read back as XML. And users' text, wherever it is shown."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from command_line import save_onnx

import stitchwork as sw
from stitchwork.graph import diagram
from stitchwork.graph.site import Site

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = "</b><script>&amp;\"'\\N\x1b[2J\n\x00\u202e\udc80]]>"
SPELLED_OUT = "</b><script>&amp;\"'\\N\\x1b[2J\\n\\x00\\u202e\\udc80]]>"


def groups(svg, kind):
    """The lines of text in each, by its identifier."""
    found = ElementTree.fromstring(svg).findall(f".//{SVG}g[@class='{kind}']")
    return {g.findtext(f"{SVG}title"): [x.text for x in g.iter(f"{SVG}text")] for g in found}


def titles(svg, kind="node"):
    return sorted(lines[0] for lines in groups(svg, kind).values())


def arrows(svg):
    boxes = groups(svg, "node")
    return {tuple(boxes[end][0] for end in edge.split("->")) for edge in groups(svg, "edge")}


def chain(length):
    x = y = sw.Graph().placeholder((None,))
    for _ in range(length):
        y = sw.sin(y)
    return x, y


def test_the_graph_is_drawn_before_and_after_stitching():
    graph = sw.Graph()
    x, w = graph.placeholder((4, 8), name="x"), graph.variable(np.ones((8, 8), np.float32))
    f = sw.compile([x], [sw.softmax(sw.relu(x @ w), -1)], device="cpu")
    assert arrows(f.svg()) == {
        ("placeholder", "matmul"),
        ("variable", "matmul"),
        ("matmul", "relu"),
        ("relu", "softmax"),
    }
    assert "x: float32[4, 8]" in f.svg()
    product, reduction = "0: CPU tiled product", "1: generated reduction"
    assert arrows(f.explain().svg()) == {("x", product), (product, reduction)}


def test_a_notebook_shows_the_drawings():
    x, y = chain(2)
    f = sw.compile([x], [sw.cos(y)], device="cpu")
    assert f._repr_svg_() == f.svg()
    assert f.explain((3,))._repr_svg_() == f.explain((3,)).svg()
    assert titles(y._repr_svg_()) == ["placeholder", "sin", "sin"]


def test_a_graph_draws_the_ops_that_are_still_in_use():
    graph = sw.Graph()
    assert graph._repr_svg_() is None  # So a notebook shows its text.
    x, w = graph.placeholder((4,)), graph.variable(np.ones(4, np.float32))
    y = sw.exp(x)
    y = sw.cond(x[0] > 0, lambda: sw.sin(x), lambda: x)
    update = w.assign(y)
    with pytest.raises(sw.ShapeError) as _refused:
        x @ graph.constant(np.ones(3, np.float32))
    drawn = titles(graph.svg())
    assert {"sin", "cond", update.op.name} < set(drawn) and len(drawn) == len(set(drawn))
    assert not {"exp", "matmul"} & set(drawn)


def test_an_onnx_model_draws_itself(tmp_path):
    model = sw.from_onnx(save_onnx(tmp_path / "m.onnx", np.eye(2, dtype=np.float32)))
    assert titles(model._repr_svg_()) == ["constant", "matmul", "placeholder", "relu"]


def test_regions_are_frames():
    x = sw.Graph().placeholder((4,))
    y = sw.for_loop(3, lambda i, x: sw.cond(i > 1, lambda: sw.sin(x), lambda: sw.cos(x)), x)
    f = sw.compile([x], [y], device="cpu")
    frames = [title.split()[0] for title in titles(f.svg(), "cluster")]
    assert frames == ["body", "cond", "for_loop", "otherwise", "then"]
    assert {("argument 1", "sin"), ("sin", "cond"), ("cond", "for_loop")} <= arrows(f.svg())
    frames = [title.split()[0] for title in titles(f.explain().svg(), "cluster")]
    assert frames == ["branch", "else", "loop", "then"]


def test_a_long_arrow_starts_at_a_label_that_names_its_source():
    x, y = chain(30)
    assert ("#0 placeholder", "add") in arrows((x + y)._repr_svg_())
    assert titles((x + y)._repr_svg_()).count("#0 placeholder") == 2


def test_a_large_graph_loses_its_middle():
    x, y = chain(5000)
    f = sw.compile([x], [sw.cos(y)], device="cpu")
    gap = "4,992 boxes are left out"
    assert len(titles(f.svg(max_boxes=11))) == 11
    assert {("placeholder", "sin"), ("sin", gap), (gap, "sin")} < arrows(f.svg(max_boxes=11))
    assert len(titles(y._repr_svg_())) == 400
    for count in (2, 4.5, None):
        with pytest.raises(sw.GraphError, match="max_boxes must be an integer of at least 3"):
            f.svg(max_boxes=count)


@pytest.mark.parametrize("site", [Site(HOSTILE[4:], 1), Site("model.onnx", 0, HOSTILE)])
def test_users_text_stays_text(site, tmp_path):
    x = sw.Graph().placeholder((2,), name=HOSTILE)
    y = sw.log(x)
    y.node.site = site
    f, values = sw.compile([x], [y], device="cpu"), np.float32([1, -1])
    explanation, profile = f.explain(), f.profile(values, runs=1)

    for svg in (f.svg(), explanation.svg(), y._repr_svg_()):
        tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()}
        assert tags <= {"svg", "g", "title", "polygon", "path", "text"}
        lines = [line for box in groups(svg, "node").values() for line in box]
        assert any(line.startswith(SPELLED_OUT) for line in lines)

    with pytest.raises(sw.NaNError) as caught:
        f.recompile(debug_nans=True)(values)
    for text in map(str, (explanation, profile, explanation.steps[0].ops[0], caught.value)):
        assert "\\x1b[2J\\n" in text
        assert all(line.isprintable() for line in text.split("\n"))

    assert json.loads(json.dumps(explanation.to_json()))["input_names"] == [HOSTILE]
    profile.save_trace(tmp_path / "trace.json")
    event = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]
    assert event["args"]["ops"] == [str(explanation.steps[0].ops[0])]


def test_missing_system_libraries_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setattr(diagram, "_load_fonts", diagram._load_fonts.__wrapped__)
    with pytest.raises(sw.StitchworkError, match=r"libglib2\.0-0"):
        sw.Graph().constant(1).svg()
