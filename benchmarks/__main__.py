"""python -m benchmarks [ROW...]"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks import chart, results
from benchmarks.report import render
from benchmarks.rig import OUTPUT
from benchmarks.rows import GROUPS, ROWS
from benchmarks.run import run_row


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def parse() -> argparse.Namespace:
    listing = [f"  {row.name:12}{row.title}" for row in ROWS.values()]
    listing += [f"  {name:12}{' '.join(members)}" for name, members in GROUPS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures rows, saves their results and prints them.",
        epilog="\n".join(["rows, and groups of them:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="default: rivals, or with --report every saved row")
    add("--runs", type=int, default=3, help="of each trial (default: 3)")
    add("--scale", type=positive, default=1.0, help="multiplies job counts and durations (default: 1)")
    add("--only", default="", metavar="TEXT", help="only trials with this in their name; nothing is saved")
    add("--results", type=Path, default=OUTPUT / "results.json", metavar="FILE")
    add("--report", action="store_true", help="measure nothing: print saved results")
    add("--markdown", action="store_true", help="print the tables as Markdown")
    add("--chart", type=Path, metavar="FILE", help="also draw the saved results as SVG")
    options = parser.parse_args()
    asked = options.rows or (results.load(options.results) if options.report else ["rivals"])
    options.rows = list(dict.fromkeys(row for name in asked for row in GROUPS.get(name, [name])))
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]}; choose from {', '.join([*ROWS, *GROUPS])}")
    if not options.rows:
        parser.error(f"{options.results} holds no results")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    options.rows = [name for name in options.rows if any(options.only in x for x in ROWS[name].trials)]
    if not options.rows:
        parser.error(f"no trial has {options.only!r} in its name")
    return options


def main() -> int:
    """Fails if a trial did. A missed goal is a result, not a failure."""
    options, failed = parse(), False
    for name in options.rows:
        if options.report:
            result = results.load(options.results).get(name) or results.Result(1, "not measured")
        else:
            result = run_row(ROWS[name], options.runs, options.scale, options.only)
            if not options.only:
                results.save(options.results, name, result)
        print(render(ROWS[name], result, options.markdown), flush=True)
        failed |= bool(result.errors)
    if options.chart:
        saved = results.load(options.results)
        if not (bars := chart.bars(saved)):
            sys.exit(f"nothing to draw: {options.results} has no results for {', '.join(chart.ROWS)}")
        options.chart.write_text(chart.draw(bars))
    return failed


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that each rig ends its processes
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
