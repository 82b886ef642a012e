"""No-op jobs from the first enqueue to the last recorded result, beside each rival."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from benchmarks.ours import Ours
from benchmarks.rig import Rig
from benchmarks.rivals import BullMq, BullMqPython, Celery, Taskiq
from benchmarks.row import Figures, Goal, Row, Trial
from benchmarks.system import Make

CONCURRENCIES = (100, 500)
ON_NODE: dict[str, Make] = {"BullMQ": BullMq, "BullMQ, 2 workers": partial(BullMq, workers=2)}
IN_PYTHON: dict[str, Make] = {"taskiq": Taskiq, "BullMQ for Python": BullMqPython, "Celery": Celery}


def end_to_end(make: Make, jobs: int, rig: Rig, concurrency: int = 100, **shape: Any) -> Figures:
    system = make(rig)
    system.work(concurrency)
    return system.measure(rig.scaled(jobs), **shape)


def at(name: str, concurrency: int) -> str:
    return f"{name} at {concurrency}"


def race(rivals: Mapping[str, Make], jobs: int) -> dict[str, Trial]:
    return {
        at(name, concurrency): partial(end_to_end, make, jobs, concurrency=concurrency)
        for concurrency in CONCURRENCIES
        for name, make in {"jobcluster": Ours, **rivals}.items()
    }


def beat(rivals: Mapping[str, Make], factor: float) -> list[Goal]:
    return [
        Goal(at("jobcluster", each), "jobs/s", least=factor, against=[at(name, each) for name in rivals])
        for each in CONCURRENCIES
    ]


THROUGHPUT = Row(
    "throughput",
    "40,000 no-op jobs beside BullMQ on Node, at concurrency 100 and 500",
    race(ON_NODE, 40_000),
    beat(ON_NODE, 2),
)
PYTHON = Row(
    "python",
    "6,000 no-op jobs beside the Python queues, at concurrency 100 and 500",
    race(IN_PYTHON, 6_000),
    beat(IN_PYTHON, 5),
)
DURABILITY = Row(
    "durability",
    "20,000 no-op jobs with more and less durability, at concurrency 100",
    {
        "jobcluster": partial(end_to_end, Ours, 20_000),
        "jobcluster, 3 members": partial(end_to_end, partial(Ours, members=3), 20_000),
        "BullMQ, no persistence": partial(end_to_end, partial(BullMq, durable=False), 20_000),
    },
    [
        Goal("jobcluster, 3 members", "jobs/s", against=["jobcluster"]),
        Goal("jobcluster", "jobs/s", against=["BullMQ, no persistence"]),
    ],
)
PLAIN = Row(
    "plain",
    "5,000 plain def jobs beside Celery's prefork pool, one process a core",
    {
        "jobcluster": partial(end_to_end, Ours, 5_000, task="plain"),
        "Celery": partial(end_to_end, Celery, 5_000, task="plain"),
    },
    [Goal("jobcluster", "jobs/s", least=3, against=["Celery"])],
)
