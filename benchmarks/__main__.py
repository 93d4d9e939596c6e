"""Time Stitchwork and its peers. Exits with 1 if Stitchwork fails or is wrong on any row."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import stitchwork as sw
from benchmarks.ceilings import Ceilings
from benchmarks.engines import ENGINES, OURS
from benchmarks.harness import Harness
from benchmarks.report import Report, Result, summary
from benchmarks.rows import ROWS
from benchmarks.workload import Row

PEERS = [engine for engine in ENGINES if engine != OURS]


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="run the rows whose names hold one of these")
    add(
        "--skip",
        nargs="+",
        default=[],
        metavar="WORD",
        help="the slow rows: training first warm new",
    )
    add("--device", choices=ROWS, help="default: a GPU if there is one")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="name none to time ours alone")
    add("--turns", type=int, default=5, help="how often each engine is timed (default: 5)")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--list", action="store_true", help="list the rows, and run nothing")
    options = parser.parse_intermixed_args(arguments)
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    options.device = options.device or sw.to_device(0).device.partition(":")[0]
    rows = [
        row
        for row in ROWS[options.device]
        if any(word in row.name for word in options.words or [""])
        and not any(word in row.name for word in options.skip)
    ]
    if not rows:
        parser.error(f"no row matches; see --list --device {options.device}")
    return options, rows


def run(rows: list[Row], options: argparse.Namespace) -> Report:
    with closing(Harness(options.device, options.turns)) as harness:
        ceilings = Ceilings(harness)
        report = Report(ceilings=ceilings.rates)
        measures = {
            "calls": harness.time_calls,
            "first result": harness.time_first_results,
            "warm start": harness.time_warm_starts,
            "new shapes": harness.time_new_shapes,
        }
        for row in rows:
            engines = [OURS, *(peer for peer in row.peers if peer in options.peers)]
            timings = measures[row.timed](row.workload, engines)
            floor = ceilings.floor(row.workload) if options.peers and row.timed == "calls" else None
            report.results.append(Result(row, timings, floor))
            report.hardware, report.versions = harness.hardware, sorted(harness.versions)
            print(summary(report.results[-1]), file=sys.stderr)
            if options.json:  # After every row, so that a run cut short leaves what it had.
                options.json.write_text(report.as_json())
    return report


def main(arguments: list[str] | None = None) -> int:
    options, rows = parse(arguments)
    if options.list:
        print("\n".join(f"{row.name:32}{row.workload}" for row in rows))
        return 0
    sw.to_device(0, options.device)  # Says what is missing, once and not for every row.
    report = run(rows, options)
    print(report.as_text(options.markdown))
    return int(any(OURS in result.timings.failures for result in report.results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sw.DeviceError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
