"""Finding a run's unfinished jobs. The record only counts them, but their keys can be derived."""

from collections import Counter
from collections.abc import Container, Iterable

from cluster.core import keys
from cluster.core.records import Signal
from cluster.core.runs.board import Board
from cluster.core.runs.draft import Draft
from cluster.core.runs.plan import Plan
from cluster.core.runs.state import UNDO, RunState, item_slot


def census(
    plan: Plan, state: RunState, signals: Iterable[Signal], live: Container[str]
) -> tuple[list[str], dict[str, int]]:
    """The keys of the live jobs, and by slot how many are neither live nor signalled.

    The state, the signals and the live keys must be of one revision.
    """
    signalled = Counter(signal.slot.partition("/")[0] for signal in signals)
    cursors = {str(fan.step): fan.cursor for fan in state.fans}
    found: list[str] = []
    lost: dict[str, int] = {}
    for slot, count in Board(plan, state, Draft(0), 0.0).open_jobs().items():
        missing, queue, cursor = (
            count - signalled[slot],
            plan.call(slot).queue,
            cursors.get(slot.rstrip(UNDO)),
        )
        # The latest items are the likeliest to be unfinished.
        slots = [slot] if cursor is None else (item_slot(slot, item) for item in reversed(range(cursor)))
        for one in slots:
            if missing <= 0:
                break
            if (key := keys.job(queue, plan.job_id(one, state.resumes))) in live:
                found.append(key)
                missing -= 1
        if missing > 0:
            lost[slot] = missing
    return found, lost
