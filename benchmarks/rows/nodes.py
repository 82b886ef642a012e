"""Jobs that take 50 ms, on more and more nodes."""

from functools import partial

from benchmarks.drivers.app import NAP
from benchmarks.ours import Ours
from benchmarks.rig import Rig
from benchmarks.row import Figures, Goal, Row

SECONDS = 5  # at the ideal speed
MOST_JOBS = 20_000


def naps(nodes: int, slots: int, rig: Rig) -> Figures:
    system, ideal = Ours(rig), nodes * slots / NAP
    system.start(nodes, concurrency=slots)
    figures = system.measure(rig.scaled(min(MOST_JOBS, ideal * SECONDS)), task="nap")
    return {
        "% of ideal": 100 * figures["jobs/s"] / ideal,
        "% of claims lost": 100 * system.metric("claim_conflicts_total") / system.metric("claims_total"),
        **figures,
    }


# At the default of 100 slots, the ideal for 8 nodes is 16,000 jobs a second: a test of the machine's cores.
_TRIALS = {
    f"{nodes} x {slots} slots": partial(naps, nodes, slots) for slots in (10, 100) for nodes in (1, 3, 8)
}

NODES = Row(
    "nodes",
    "50 ms jobs on 1, 3 and 8 nodes",
    _TRIALS,
    [
        *(Goal(case, "% of ideal", least=85) for case in _TRIALS),
        *(Goal(case, "% of claims lost", most=5) for case in _TRIALS if not case.startswith("1 ")),
    ],
    once=True,
)
