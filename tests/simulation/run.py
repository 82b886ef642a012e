"""A whole simulated run, from its seed to its verdict."""

import asyncio
import gc
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from tests.simulation.checker import check
from tests.simulation.journal import Journal
from tests.simulation.loop import SimulatedLoop
from tests.simulation.world import World


@dataclass
class Run:
    problems: list[str]
    counts: Counter
    faults: Counter
    journal: Journal


def simulate(seed, logs=False):
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        world = World(seed, runner.get_loop())
        with _logging_to(world.journal if logs else None):
            runner.run(world.run())
            gc.collect(1)  # an error that nobody awaited shows only now
    problems, counts = check(world.journal)
    return Run(problems + world.complaints, counts, world.faults, world.journal)


@contextmanager
def _logging_to(journal):
    def note(_, level, event):
        if journal is not None:
            journal.note("log", level=level, **{f"_{name}": value for name, value in event.items()})
        raise structlog.DropEvent

    before = structlog.get_config()
    structlog.configure([structlog.processors.format_exc_info, note], cache_logger_on_first_use=False)
    try:
        yield
    finally:
        structlog.configure(**before)
