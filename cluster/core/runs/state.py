"""Where a run stands. It is rewritten by every fold, so it holds a letter for each step and nothing per item.

A *slot* is the run's name for one of its jobs: "3" is the fourth step, "3u" its undo, "3/000012" and
"3u/000012" the same for an item of a map, and "e" the on_error call.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cluster.core.codec import BadRecord, decode, encode
from cluster.core.errors import WrongState
from cluster.core.policy import Value
from cluster.core.records import UNSET, FinalState, Job, Record

# A run whose lists are too large for one commit is "loading" until the last part is stored.
Phase = Literal["loading", "running", "stopping", "undoing", "reporting"]

PENDING = "."
RUNNING = "r"
SUCCEEDED = "s"
FAILED, FAILED_UNSURE = "f", "F"  # unsure: it may have had its effect
CANCELLED, CANCELLED_UNSURE = "c", "C"
UNSTARTED = "x"  # it ended without any attempt
NEEDLESS = "-"  # of an undo: there is nothing to undo

ON_ERROR = "e"
UNDO = "u"


class Fan(Struct, omit_defaults=True, gc=False):
    """One pass over a map's items, to run them or to undo them."""

    step: int
    total: int
    started: float
    cursor: int = 0  # every item before it is enqueued, or is no part of this pass
    open: int = 0  # enqueued, with no signal folded yet
    succeeded: int = 0
    failed: int = 0
    is_cut: bool = False  # some item was stopped, or its end is not known
    reason: str = ""  # of the first failure


class RunState(Record, frozen=True):
    salt: str  # a secret, from which the ids of the run's jobs derive
    phase: Phase = "running"
    folder: int = 0  # the lease of the node that folded last, and is first in line to fold again
    more: bool = False  # a fold is due even if no signal comes
    folds: int = 0
    resumes: int = 0
    has_undos: bool = False

    # A letter for each step, without the PENDING ones at the end.
    steps: str = ""
    undos: str = ""
    fans: tuple[Fan, ...] = ()

    verdict: Literal["", "failed", "cancelled"] = ""
    error: str = ""
    failed_step: str = ""
    failed_job: str = ""  # its key
    undone: bool = False  # an undo was enqueued, so there is no way forward
    undo_error: str = ""
    reported: bool = False  # on_error has succeeded


class Note(Value, frozen=True):
    """How a step or an undo ended. Only people read it, so it is stored beside the run."""

    slot: str
    state: FinalState
    started: float = UNSET
    finished: float = UNSET
    attempts: int = 0
    reason: str = ""
    fell_back: bool = False
    job_id: str = ""
    items: int = 0
    succeeded: int = 0
    failed: int = 0


class Notes(Record, frozen=True):
    """Of one fold. A later note on a slot replaces an earlier one."""

    notes: tuple[Note, ...]


def slot_of(step: int, undo: bool) -> str:
    return f"{step}{UNDO}" if undo else str(step)


def item_slot(slot: str, item: int) -> str:
    return f"{slot}/{item:06d}"


def state_of(run: Job) -> RunState | None:
    """None if it cannot be read."""
    try:
        return decode(run.run.encode(), RunState)
    except BadRecord:
        return None


def as_text(state: RunState) -> str:
    return encode(state).decode()


def resume(run: Job) -> Job:
    """Goes on with a rollback that got stuck, or else from the steps that did not succeed."""
    state = state_of(run)
    if not state or not state.verdict or state.phase == "loading":
        raise WrongState(f"the run {run.id!r} is not whole in the store and cannot be resumed: start another")
    if state.undo_error:
        state = replace(state, phase="undoing", undos=state.undos.replace(FAILED, PENDING), undo_error="")
    elif state.undone:
        raise WrongState(
            f"the run {run.id!r} was rolled back, so there is nothing to resume: start another, "
            "after deleting this one if you need its id"
        )
    else:
        steps = "".join(letter if letter == SUCCEEDED else PENDING for letter in state.steps)
        state = replace(state, phase="running", steps=steps, undos="", reported=False)
        state = replace(state, verdict="", error="", failed_step="", failed_job="")
    state = replace(state, more=True, resumes=state.resumes + 1)
    return replace(
        run, run=as_text(state), attempt=state.resumes + 1, error=None, state=None, finished=UNSET, keep=UNSET
    )
