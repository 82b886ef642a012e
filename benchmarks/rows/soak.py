"""Ten minutes at full speed on default settings."""

from benchmarks.ours import Ours
from benchmarks.rig import Rig, check
from benchmarks.row import Cases, Figures, Goal, Row
from benchmarks.usage import MB, by_role, rss_mb
from tests.support.wait import until

MINUTES = 10
LATE = 3  # the last minutes, whose peak must be about that of the others
LEVELS = ("node MB", "etcd in use MB", "etcd file MB")


def soak(rig: Rig) -> Cases:
    system = Ours(rig, scrape_every=15)
    system.work()
    database = system.etcd.members[0].data / "member" / "snap" / "db"
    minutes: list[Figures] = []
    for minute in range(1, MINUTES + 1):
        figures, memory = system.flood(60 * rig.scale), by_role(rss_mb)
        sizes = memory["node"], system.client.store_info().used / MB, database.stat().st_size / MB
        minutes.append(figures | dict(zip(LEVELS, sizes, strict=True)) | {"etcd RSS MB": memory["store"]})
        yield f"minute {minute}", minutes[-1]
    accepted = sum(figures["accepted"] for figures in minutes)
    until(lambda: system.succeeded() >= accepted, 120, every=1, what="the last jobs")
    check(system.succeeded() == accepted, f"{system.succeeded()} of {accepted} jobs succeeded")
    yield "slowest minute", min(minutes, key=lambda figures: figures["jobs/s"])
    for case, some in (("early peak", minutes[:-LATE]), ("late peak", minutes[-LATE:])):
        yield case, {name: max(figures[name] for figures in some) for name in LEVELS}


SOAK = Row(
    "soak",
    "Ten minutes at full speed on default settings, with at most about 10,000 jobs waiting",
    {"soak": soak},
    [
        Goal("slowest minute", "jobs/s", least=0.75, against=["minute 1"]),
        *(Goal("late peak", name, most=1.1, against=["early peak"]) for name in LEVELS),
    ],
    once=True,
    patience=900,
)
