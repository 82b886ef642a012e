"""Runs a row's trials in turn, so that a slow minute falls on all of them alike."""

import re
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.report import number
from benchmarks.results import Result, context
from benchmarks.rig import BenchError, Rig
from benchmarks.row import Row


def run_row(row: Row, runs: int, scale: float, only: str = "") -> Result:
    result = Result(scale, context())
    names = [name for name in row.trials if only in name]
    for run in range(1 if row.once else runs):
        for name in list(names):
            try:
                _run_trial(row, name, result)
            except Exception as error:
                result.errors.append(f"{name}, run {run + 1}: {type(error).__name__}: {error}")
                print(f"{row.name}: FAILED: {result.errors[-1]}", file=sys.stderr)
                names.remove(name)
    return result


def _run_trial(row: Row, name: str, result: Result) -> None:
    began = time.monotonic()
    with Rig(result.scale) as rig:
        try:
            with _deadline(row.patience * max(1, result.scale)):
                found = row.trials[name](rig)
                for case, figures in [(name, found)] if isinstance(found, dict) else found:
                    result.samples.setdefault(case, []).append(figures)
                    unit, value = next(iter(figures.items()))
                    took = time.monotonic() - began
                    print(f"{row.name}: {case}: {number(value)} {unit} [{took:.0f} s]", file=sys.stderr)
        except Exception:
            kept = rig.keep_logs(re.sub(r"\W+", "-", f"{row.name}-{name}"))
            (kept / "traceback.txt").write_text(traceback.format_exc())
            print(f"{row.name}: logs are in {kept}", file=sys.stderr)
            raise


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise BenchError(f"timed out after {seconds:.0f} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(round(seconds))
    try:
        yield
    finally:
        signal.alarm(0)
