"""What a node costs while it has nothing to do."""

import time

from benchmarks.ours import Ours
from benchmarks.rig import Rig
from benchmarks.row import Cases, Goal, Row
from benchmarks.usage import Meter, by_role, pss_mb, rss_mb, settle

WATCH = 30  # seconds: two of Prometheus's usual intervals
ALONE, FAMILY = "node alone", "node, executors and watchdog"
HELD = ", 100,000 jobs held"


def idle(rig: Rig) -> Cases:
    system = Ours(rig, scrape_every=WATCH / 2)
    system.work()
    system.measure(100)
    yield from watch(rig, "")
    held = rig.scaled(100_000)
    system.producer("bulk", count=held + 1, task="hog")
    system.wait_for_count("default", "waiting", held)
    yield from watch(rig, HELD)
    system.wait_for_count("default", "running", 1)


def watch(rig: Rig, suffix: str) -> Cases:
    settle()
    meter = Meter()
    time.sleep(rig.scaled(WATCH))
    cpu = {role: 100 * spent / meter.seconds() for role, spent in meter.cpu().items()}
    readings = {"% of a core": cpu, "RSS MB": by_role(rss_mb), "PSS MB": by_role(pss_mb)}
    for case, roles in ((ALONE, ["node"]), (FAMILY, ["node", "executor", "watchdog"])):
        yield case + suffix, {name: sum(of[role] for role in roles) for name, of in readings.items()}


IDLE = Row(
    "idle",
    "An idle node, empty and with 100,000 jobs held by a limit",
    {"idle": idle},
    [
        Goal(FAMILY, "% of a core", most=1),
        Goal(ALONE, "RSS MB", most=120),
        Goal(FAMILY, "PSS MB", most=120),
        Goal(FAMILY + HELD, "% of a core", most=2),
    ],
    once=True,
)
