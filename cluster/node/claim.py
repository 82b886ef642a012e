"""One attempt at a job, from the moment this node asks for it until its outcome is recorded."""

from math import inf

from msgspec import Struct

from cluster.core.frames import StopReason
from cluster.core.policy import DEFAULTS, Settings, TaskSpec
from cluster.core.records import Job
from cluster.node.pool import Worker

DROPPED = -1  # as a revision: the claim was not acknowledged


class Claim(Struct, eq=False, gc=False):
    key: str
    job: Job  # the latest record known to be this attempt's
    spec: TaskSpec
    solo: bool
    taken_over: bool = False
    ahead: bool = False  # it was made with no slot free
    revision: int = 0  # of `job`; at first the fencing token
    settings: Settings = DEFAULTS
    ref: int = 0
    worker: Worker | None = None
    began: float = 0.0  # by `loop.time()`: when it started or, till then, when it was acknowledged
    late: float = 0.0  # how long it then waited for a slot
    deadline: float = inf  # of its timeout and, once it is told to stop, of its executor
    stop: StopReason | None = None
    progress: str | None = None  # not yet written
    checkpoints: int = 0
    checkpoint_bytes: int = 0

    def is_shown_by(self, job: Job | None) -> bool:
        """An attempt's number repeats after a claim is taken back or a fresh retry; its start does not."""
        return job is not None and _identity(job) == _identity(self.job)


def _identity(job: Job) -> tuple[int, int, float, str]:
    return job.owner, job.attempt, job.started, job.uid
