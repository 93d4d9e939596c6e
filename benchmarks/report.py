"""The results, as a table and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field

from benchmarks.engines import ENGINES, OURS
from benchmarks.harness import Timings
from benchmarks.workload import Row


@dataclass
class Result:
    row: Row
    timings: Timings
    floor: float | None
    """The seconds that a call would take at the device's ceiling."""

    @property
    def share_of_ceiling(self) -> float | None:
        ours = self.timings.medians.get(OURS)
        return self.floor / ours if self.floor and ours else None


@dataclass
class Report:
    hardware: str = ""
    versions: list[str] = field(default_factory=list)
    ceilings: dict[str, float | None] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def as_text(self, markdown: bool) -> str:
        tried = {e for r in self.results for e in (*r.timings.samples, *r.timings.failures)}
        engines = [engine for engine in ENGINES if engine in tried]
        header = ["row", "size", *engines, "ratio", "target", "of ceiling"]
        table = _table([header, *(_cells(result, engines) for result in self.results)], markdown)
        rates = [f"{rate / 1e9:,.0f}e9 {name}" for name, rate in self.ceilings.items() if rate]
        notes = [
            f"{self.hardware}. {', '.join(self.versions)}.",
            "Medians; ± is half the interquartile range; the ratio is the fastest peer over ours.",
            *([f"Measured ceilings: {', '.join(rates)}."] if rates else []),
            *(
                f"{result.row.name}, {engine}: {reason}"
                for result in self.results
                for engine, reason in result.timings.failures.items()
            ),
        ]
        return "\n".join([*table, "", *(f"- {note}" if markdown else note for note in notes)])

    def as_json(self) -> str:
        results = [
            {
                "row": result.row.name,
                "size": str(result.row.workload),
                "seconds": result.timings.medians,
                "ratio": result.timings.ratio,
                "target": result.row.target,
                "share_of_ceiling": result.share_of_ceiling,
                **asdict(result.timings),
            }
            for result in self.results
        ]
        return json.dumps(vars(self) | {"results": results}, indent=2)


def summary(result: Result) -> str:
    """One line, to show while later rows run."""
    timings = result.timings
    times = (f"{engine} {_time(timings, engine)}" for engine in timings.samples | timings.failures)
    return f"{result.row.name}: {', '.join(times)}"


def _cells(result: Result, engines: list[str]) -> list[str]:
    row, ratio, share = result.row, result.timings.ratio, result.share_of_ceiling
    no_ratio = "unchecked" if OURS in result.timings.samples else ""
    return [
        row.name,
        str(row.workload),
        *(_time(result.timings, engine) for engine in engines),
        f"{ratio:.2f}x" if ratio else no_ratio,
        f"{row.target:g}x" + (" missed" if ratio and ratio < row.target else ""),
        f"{share:.0%}" if share else "",
    ]


def _time(timings: Timings, engine: str) -> str:
    if engine not in timings.samples:
        return "failed" if engine in timings.failures else ""
    samples, median = timings.samples[engine], timings.medians[engine]
    unit, scale = ("s", 1) if median >= 1 else ("ms", 1e3) if median >= 1e-3 else ("µs", 1e6)
    text = f"{median * scale:.{2 if median * scale < 10 else 1}f} {unit}"
    if engine != OURS or len(samples) < 2:
        return text
    low, _, high = statistics.quantiles(samples)
    return f"{text} ±{(high - low) / 2 / median:.0%}"


def _table(rows: list[list[str]], markdown: bool) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    padded = [map(str.ljust, row, widths) for row in rows]
    return [f"| {' | '.join(row)} |" if markdown else "  ".join(row).rstrip() for row in padded]
