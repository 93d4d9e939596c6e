import re
from pathlib import Path

import pytest

import stitchwork as sw

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/ops.md",
        "docs/porting.md",
        "docs/control-flow.md",
        "docs/recurrent.md",
        "docs/async.md",
        "docs/jit.md",
        "docs/kernels.md",
        "docs/inspecting.md",
        "docs/onnx.md",
    ],
)
def test_examples_run(page):
    blocks = python_blocks(page)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_sample_ops_are_the_real_ones():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/stitchwork/ops/*.py"))
    (block,) = python_blocks("docs/architecture.md")
    assert all(definition.strip() in source for definition in block.split("\n\n\n"))


def test_the_api_page_lists_exactly_the_public_names():
    reference = (ROOT / "docs/api.md").read_text("utf-8").split("## Coming from")[0]
    named = set(re.findall(r"`(\w+)`", reference)) - {"stitchwork", "None"}
    assert named == set(sw.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
