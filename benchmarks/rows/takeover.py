"""From a worker's SIGKILL until another has finished its job."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.ours import Ours
from benchmarks.rig import Rig
from benchmarks.rivals import BullMq
from benchmarks.row import Cases, Goal, Row
from benchmarks.system import Make, System
from tests.support.wait import until

KILLS = 5


def takeover(name: str, make: Make, period: float, rig: Rig) -> Cases:
    """The wait depends on where in a cycle of renewals and checks the kill falls, so kills are spread evenly
    over one `period`. Each has a store of its own. They all wait at once, since waiting costs no CPU.
    """
    threads = rig.enter_context(ThreadPoolExecutor(KILLS))  # first, so it is joined after the processes end
    systems = [make(rig.enter_context(Rig(rig.scale))) for _ in range(KILLS)]
    for system in systems:
        system.producer("finished")  # before any worker, so that ours gets a node that will survive
    moments = [(index + 0.5) / KILLS * period for index in range(KILLS)]
    for seconds in threads.map(kill_one, systems, moments):
        yield name, {"seconds": seconds}


def kill_one(system: System, moment: float) -> float:
    marker = system.rig.folder / "started"
    kill = system.work()
    system.producer("add", task="hang_once", data=str(marker))
    until(marker.exists, 60, what="the first attempt")
    system.work()
    time.sleep(moment)
    killed = time.perf_counter()
    kill()
    until(lambda: system.producer("finished"), 150, every=0.05, what="the takeover")
    seconds = time.perf_counter() - killed
    system.verify(1, len(str(marker)))
    return seconds


TAKEOVER = Row(
    "takeover",
    "Takeover after SIGKILL, each on its defaults",
    {
        "jobcluster": partial(takeover, "jobcluster", Ours, 10),  # the lease's TTL
        "BullMQ": partial(takeover, "BullMQ", BullMq, 30),  # lockDuration and stalledInterval
    },
    [Goal("BullMQ", "seconds", least=3, against=["jobcluster"])],
    once=True,
)
