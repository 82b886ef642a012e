"""Wide maps and long chains."""

from functools import partial

from benchmarks.ours import Ours
from benchmarks.rig import Rig, check
from benchmarks.rivals import BullMq
from benchmarks.row import Figures, Goal, Row
from benchmarks.rows.throughput import end_to_end
from benchmarks.system import SIZE, Make, System
from benchmarks.usage import MB, Meter, seconds_of, settle

MAP, WIDE, FLOW = "map of 10,000", "map of 100,000", "BullMQ flow of 10,000"
PLAIN, CHAIN = "10,000 plain jobs", "chain of 300"


def fan_out(make: Make, width: int, rig: Rig) -> Figures:
    """Children with 100-byte payloads, and one job that sums their results."""
    system, width = make(rig), rig.scaled(width)
    system.work()
    run_map(system, rig.scaled(1000))
    settle()
    before = system.bytes_written() if isinstance(system, Ours) else 0
    meter = Meter()
    run_map(system, width)
    figures = meter.per_job(width)
    figures["seconds"] = width / figures["jobs/s"]
    if isinstance(system, Ours):
        figures["MB written to etcd"] = (system.bytes_written() - before) / MB
    return figures


def run_map(system: System, width: int) -> None:
    result = system.producer("fan_out", width=width)
    check(result == width * SIZE, f"a map of {width} gave {result}")


def chain(rig: Rig) -> Figures:
    system, length = Ours(rig), rig.scaled(300)
    system.work()

    def run_chain(length: int) -> None:
        check(system.producer("chain", length=length) == length, "the chain gave a wrong result")

    def commits() -> list[float]:
        return [system.metric(f"etcd_commit_seconds_{part}") for part in ("count", "sum")]

    run_chain(20)
    settle()
    before = commits()
    step = seconds_of(partial(run_chain, length)) / length
    count, seconds = (now - then for now, then in zip(commits(), before, strict=True))
    return {
        "ms a step": step * 1000,
        "ms a commit": seconds / count * 1000,
        "commit times a step": step / (seconds / count),
        "commits a step": count / length,
    }


WORKFLOWS = Row(
    "workflows",
    "Workflows: wide maps beside plain jobs and a BullMQ flow, and a chain",
    {
        PLAIN: partial(end_to_end, Ours, 10_000),
        MAP: partial(fan_out, Ours, 10_000),
        FLOW: partial(fan_out, BullMq, 10_000),
        WIDE: partial(fan_out, Ours, 100_000),
        CHAIN: chain,
    },
    [
        Goal(MAP, "jobs/s", least=0.5, against=[PLAIN]),
        Goal(MAP, "jobs/s", least=1, against=[FLOW]),
        Goal(WIDE, "seconds", most=12, against=[MAP]),
        Goal(WIDE, "MB written to etcd", most=12, against=[MAP]),
        Goal(CHAIN, "commit times a step", most=5),
    ],
)
