"""A run's state while one fold changes it: what each signal means. `fold` decides what starts next."""

from collections import Counter
from copy import copy
from typing import Any

from msgspec.structs import replace

from cluster.core import limits
from cluster.core.records import FinalState, Signal
from cluster.core.runs.draft import Draft
from cluster.core.runs.plan import Plan
from cluster.core.runs.state import (
    CANCELLED,
    CANCELLED_UNSURE,
    FAILED,
    FAILED_UNSURE,
    NEEDLESS,
    ON_ERROR,
    PENDING,
    RUNNING,
    SUCCEEDED,
    UNDO,
    UNSTARTED,
    Fan,
    Note,
    RunState,
    slot_of,
)

_LOST = "the record of how it ended cannot be read"
_FAN_REASON = 300  # it is rewritten by every fold


class Board:
    def __init__(self, plan: Plan, state: RunState, draft: Draft, now: float) -> None:
        self.state = state
        self.steps = list(state.steps.ljust(len(plan.steps), PENDING))
        self.undos = list(state.undos.ljust(len(plan.steps), PENDING))
        self.fans = {fan.step: copy(fan) for fan in state.fans}
        self.report: FinalState | None = None  # how on_error ended, if in this fold
        self.report_error = ""
        self._plan, self._draft, self._now = plan, draft, now

    @property
    def is_undoing(self) -> bool:
        return self.state.phase == "undoing"

    @property
    def letters(self) -> list[str]:
        """Of the steps or of their undos, whichever the run is at."""
        return self.undos if self.is_undoing else self.steps

    def set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def settled(self) -> RunState:
        steps, undos = "".join(self.steps).rstrip(PENDING), "".join(self.undos).rstrip(PENDING)
        return replace(self.state, steps=steps, undos=undos, fans=tuple(self.fans.values()))

    def open_jobs(self) -> dict[str, int]:
        """By slot, without the item: how many of its jobs have yet to be heard from."""
        if self.state.phase == "reporting":
            return {ON_ERROR: 1} if not self.state.more and not self.report else {}
        return {
            slot_of(step, self.is_undoing): self.fans[step].open if step in self.fans else 1
            for step, letter in enumerate(self.letters)
            if letter == RUNNING
        }

    def group_loads(self) -> Counter[str]:
        loads: Counter[str] = Counter()
        if self._plan.caps:
            for slot, count in self.open_jobs().items():
                loads[self._plan.steps[int(slot.removesuffix(UNDO))].group] += count
        return loads

    def hear(self, signal: Signal) -> None:
        """A signal that fits no open job is dropped."""
        head, _, item = signal.slot.partition("/")
        if head == ON_ERROR:
            if self.state.phase == "reporting":
                self.report, self.report_error = signal.state, signal.reason
            return
        number = head.removesuffix(UNDO)
        step = int(number) if number.isdecimal() else len(self.steps)
        if step >= len(self.steps) or (number != head) != self.is_undoing or self.letters[step] != RUNNING:
            return
        if fan := self.fans.get(step):
            if fan.open:
                self._item_ended(fan, item, signal)
        else:
            self._step_ended(step, signal)
        if self.is_undoing:
            self._draft.undos["succeeded" if signal.state == "succeeded" else "failed"] += 1

    def lose(self, slot: str, count: int) -> None:
        """These jobs are gone, and their signals will never come."""
        if slot != ON_ERROR and (fan := self.fans.get(int(slot.removesuffix(UNDO)))):
            fan.open -= count
            self.break_off(fan, _LOST)
        else:
            self.hear(Signal(slot, "failed", 1, 0.0, self._now, unsure=True, reason=_LOST))

    def refuse(self, step: int, reason: str) -> None:
        """The step, or its undo, cannot be enqueued."""
        self.letters[step] = FAILED if self.is_undoing else UNSTARTED
        self._draft.note(Note(slot_of(step, self.is_undoing), "failed", finished=self._now, reason=reason))
        self._blame(step, "failed", reason)
        self._draft.undos["failed"] += self.is_undoing

    def break_off(self, fan: Fan, reason: str) -> None:
        fan.is_cut, fan.cursor, fan.reason = True, fan.total, fan.reason or reason
        self._blame(fan.step, "failed", reason)
        self._draft.undos["failed"] += self.is_undoing

    def close_if_over(self, fan: Fan) -> None:
        is_stopping = self.state.phase == "stopping"
        if fan.open or (fan.cursor < fan.total and not is_stopping):
            return
        spec = self._plan.steps[fan.step].map
        collects = spec is not None and spec.collect and not self.is_undoing
        state: FinalState = "succeeded"
        if fan.is_cut or fan.cursor < fan.total or (fan.failed and not collects):
            state = "failed" if fan.reason else "cancelled"
        # Which items had an effect is for the undo's pass to find out.
        forward = {"succeeded": SUCCEEDED, "failed": FAILED_UNSURE, "cancelled": CANCELLED_UNSURE}
        self.letters[fan.step] = FAILED if self.is_undoing and state != "succeeded" else forward[state]
        note = Note(slot_of(fan.step, self.is_undoing), state, fan.started, self._now, reason=fan.reason)
        self._draft.note(replace(note, items=fan.total, succeeded=fan.succeeded, failed=fan.failed))
        del self.fans[fan.step]

    def begin_rollback(self) -> None:
        self.set(phase="undoing")
        for step, letter in enumerate(self.steps):
            if not self._plan.steps[step].undo or letter not in (SUCCEEDED, FAILED_UNSURE, CANCELLED_UNSURE):
                self.undos[step] = NEEDLESS

    def _step_ended(self, step: int, signal: Signal) -> None:
        slot = slot_of(step, self.is_undoing)
        self.letters[step] = _letter(signal, self.is_undoing)
        job_id = self._plan.job_id(slot, self.state.resumes)
        times = signal.started, signal.finished
        self._draft.note(
            Note(slot, signal.state, *times, signal.attempts, signal.reason, signal.fell_back, job_id)
        )
        if signal.state != "succeeded":
            self._blame(step, signal.state, signal.reason, slot)

    def _item_ended(self, fan: Fan, item: str, signal: Signal) -> None:
        fan.open -= 1
        if signal.state == "succeeded":
            fan.succeeded += 1
        elif signal.state == "cancelled" and self.state.phase == "stopping":
            fan.is_cut = True
        else:
            fan.failed += 1
            spec = self._plan.steps[fan.step].map
            if self.is_undoing or not (spec and spec.collect):
                reason = f"item {item.lstrip('0') or 0}: {signal.reason}"
                fan.reason = fan.reason or reason[:_FAN_REASON]
                self._blame(fan.step, "failed", reason, signal.slot)

    def _blame(self, step: int, ending: FinalState, reason: str, slot: str = "") -> None:
        """The first step that fails ends the run, and the first undo that fails is named beside it."""
        name = self._plan.steps[step].name
        error = f"step {name!r} {'failed' if ending == 'failed' else 'was cancelled'}: {reason}"
        error = error[: limits.REASON_LENGTH]
        if self.state.phase == "running":
            key = self._plan.job_key(slot, self.state.resumes) if slot else ""
            self.set(phase="stopping", more=True, verdict="failed", error=error)
            self.set(failed_step=name, failed_job=key)
        elif self.is_undoing and not self.state.undo_error:
            self.set(undo_error=f"the undo of {error}")


def _letter(signal: Signal, is_undo: bool) -> str:
    if signal.state == "succeeded":
        return SUCCEEDED
    if is_undo:
        return FAILED
    if not signal.attempts:
        return UNSTARTED
    if signal.state == "failed":
        return FAILED_UNSURE if signal.unsure else FAILED
    return CANCELLED_UNSURE if signal.unsure else CANCELLED
