"""How fast jobs go in, and how soon one starts."""

from functools import partial

from benchmarks.ours import Ours
from benchmarks.rig import Rig, check
from benchmarks.rivals import BullMq
from benchmarks.row import Cases, Figures, Goal, Row, percentile
from benchmarks.system import SIZE, Make
from benchmarks.usage import Meter, settle
from tests.support.wait import until

PAIR: dict[str, Make] = {"jobcluster": Ours, "BullMQ": BullMq}
WAYS = {"bulk": 40_000, "singles": 20_000}


def enqueue(name: str, make: Make, rig: Rig) -> Cases:
    producer, sent = make(rig).producer, 0
    for way, jobs in WAYS.items():
        count, warm_up = rig.scaled(jobs), rig.scaled(jobs / 10)
        producer(way, count=warm_up)
        settle()
        meter = Meter()
        producer(way, count=count)
        figures = meter.per_job(count)
        sent += warm_up + count
        until(lambda sent=sent: producer("waiting") == sent, what=f"{sent} stored jobs")
        yield f"{name}, {way}", figures


def latency(make: Make, rig: Rig) -> Figures:
    system, count, warm_up = make(rig), rig.scaled(500), rig.scaled(2000)
    system.work()
    system.producer("singles", count=warm_up)
    system.wait_for(warm_up)
    settle()
    system.producer("paced", count=count, gap=0.01)
    system.wait_for(warm_up + count)
    delays = [result * 1000 for result in system.producer("results") if result != SIZE]
    check(len(delays) == count, f"of {count} jobs, {len(delays)} have a stored result")
    return {"p50 ms": percentile(delays, 0.5), "p99 ms": percentile(delays, 0.99)}


ENQUEUE = Row(
    "enqueue",
    "Enqueueing with no worker: 40,000 in batches of 1,000, and 20,000 singly, 100 at once",
    {name: partial(enqueue, name, make) for name, make in PAIR.items()},
    [Goal(f"jobcluster, {way}", "jobs/s", least=1.5, against=[f"BullMQ, {way}"]) for way in WAYS],
)
LATENCY = Row(
    "latency",
    "From enqueue to start when idle: 500 jobs, 10 ms apart",
    {name: partial(latency, make) for name, make in PAIR.items()},
    [Goal("jobcluster", figure, most=1, against=["BullMQ"]) for figure in ("p50 ms", "p99 ms")],
)
