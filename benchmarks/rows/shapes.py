"""The same no-op jobs with large payloads, in many queues, and behind a limit."""

from functools import partial
from itertools import pairwise

from benchmarks.ours import Ours
from benchmarks.row import Goal, Row
from benchmarks.rows.throughput import end_to_end

ours = partial(end_to_end, Ours)
SIZES = {"100 B": 100, "1 KB": 1000, "100 KB": 100_000, "1 MB": 1_000_000}

PAYLOADS = Row(
    "payloads",
    "Payloads of growing size: 15,000 jobs, or 100 MB of them",
    {name: partial(ours, min(15_000, 10**8 // size), size=size) for name, size in SIZES.items()},
    [
        Goal(large, "CPU µs/job", most=SIZES[large] / SIZES[small], against=[small])
        for small, large in pairwise(SIZES)
    ],
)
QUEUES = Row(
    "queues",
    "20,000 jobs spread over many queues",
    {"1 queue": partial(ours, 20_000, queues=1), "1,000 queues": partial(ours, 20_000, queues=1000)},
    [Goal("1,000 queues", "jobs/s", least=0.5, against=["1 queue"])],
)
LIMITS = Row(
    "limits",
    "20,000 jobs behind a limit of 1,000 for each key",
    {
        "no limit": partial(ours, 20_000, task="unlimited", keys=1),
        "1 key": partial(ours, 20_000, task="limited", keys=1),
        "10,000 keys": partial(ours, 20_000, task="limited", keys=10_000),
    },
    [Goal(case, "jobs/s", least=0.5, against=["no limit"]) for case in ("1 key", "10,000 keys")],
)
