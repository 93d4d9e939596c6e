"""Draw the tables of docs/performance.md, so that the charts cannot disagree with them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs"
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)
MET, MISSED = "#3b7ea1", "#d9822b"

_ROW = re.compile(r"^\| (\S+) .*\| ([\d.]+)x +\| ([\d.]+)x( missed)? +\|[^|]*\|$", re.MULTILINE)


class Bar(NamedTuple):
    name: str
    ratio: float
    target: float
    is_missed: bool


def bars_in(page: str, heading: str) -> Iterator[Bar]:
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    for name, ratio, target, missed in _ROW.findall(section):
        yield Bar(name, float(ratio), float(target), bool(missed))


def draw(bars: list[Bar], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": path.name, "font.size": 8})
    half = -(-len(bars) // 2)
    figure, panels = plt.subplots(1, 2, figsize=(10, 0.19 * half + 0.8), layout="constrained")
    for panel, part in zip(panels, (bars[:half], bars[half:]), strict=True):
        names, ratios, targets, misses = zip(*part, strict=True)
        colours = [MISSED if is_missed else MET for is_missed in misses]
        panel.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
        panel.scatter(targets, names, marker="|", color="black", zorder=2)
        panel.set(xscale="log", xlim=(0.2, 20), ylim=(half - 0.4, -0.6))
        panel.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
        panel.minorticks_off()
        panel.grid(axis="x", color="0.9")
        panel.set_axisbelow(True)
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle("The fastest peer's time over ours. A tick marks the target; orange misses it.")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for heading in ("GPU", "CPU"):
        bars = bars_in((DOCS / "performance.md").read_text(), heading)
        draw(list(bars), DOCS / f"{heading.lower()}-ratios.svg")
