"""One move of a run: take in the signals of jobs that finished, and enqueue what that makes ready.

The caller commits a fold in one txn, guarded by the revision of the run's record. A signal is deleted
and its consequences are enqueued together or not at all, so each job is enqueued exactly once.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import inf

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cluster.core import keys, lifecycle, limits, writes
from cluster.core.changes import Put
from cluster.core.codec import encode
from cluster.core.errors import InvalidInput
from cluster.core.intake import Tasks
from cluster.core.policy import settings_of
from cluster.core.records import Failure, Job, Signal
from cluster.core.runs.board import Board
from cluster.core.runs.calls import Mould
from cluster.core.runs.draft import ROOM, Draft
from cluster.core.runs.plan import Plan, Work
from cluster.core.runs.state import (
    FAILED,
    NEEDLESS,
    ON_ERROR,
    PENDING,
    RUNNING,
    SUCCEEDED,
    UNSTARTED,
    Fan,
    Notes,
    RunState,
    as_text,
    slot_of,
)
from cluster.core.runs.view import step_state
from cluster.core.writes import Write

_LEAST_WINDOW = 100  # for each of many maps that run side by side


class News(Struct, frozen=True):
    """All that a fold knows of the world."""

    now: float
    folder: int
    tasks: Tasks
    window: int  # how many items to keep enqueued where no cap is given
    signals: Mapping[str, Sequence[Signal]] = {}  # by key; none for a key that cannot be read
    lost: Mapping[str, int] = {}  # by slot: jobs that are neither live nor in any signal
    stopped: bool = False  # every live job of the run has been cancelled
    works: Mapping[str, Work] = {}  # by slot
    room: int = ROOM


class Folded(Struct, frozen=True):
    run: Job  # finished, if the run has ended
    state: RunState
    puts: Sequence[Put] = ()
    deletes: Sequence[str] = ()
    undos: Mapping[str, int] = {}  # that ended, by outcome

    def write(self, key: str, revision: int) -> Write:
        write = writes.update(key, revision, self.run, "" if self.run.refs or self.run.error else "null")
        if not write.clears:  # else the run goes at once, and all that is stored with it
            write.puts += self.puts
        write.deletes = [*write.deletes, *self.deletes]
        return write


class NeedsWork(Exception):
    """Fold again with this slot among `News.works`."""

    def __init__(self, step: int, undo: bool) -> None:
        self.step, self.undo = step, undo


def fold(run: Job, state: RunState, plan: Plan, news: News) -> Folded | None:
    """None if there is nothing to write. Raises NeedsWork."""
    return _Fold(run, state, plan, news).result()


def give_up(run: Job, state: RunState | None, reason: str, now: float) -> Folded:
    """Ends a run that cannot be folded: its graph or its state is not all there."""
    settings = settings_of(run.options, None)
    if run.cancel:
        ended = lifecycle.finish(run, "cancelled", lifecycle.CANCELLED, settings, now)
    else:
        ended = lifecycle.finish(run, "failed", Failure(reason, "BadPayload"), settings, now)
    return Folded(ended, state or RunState(""))


class _Fold:
    def __init__(self, run: Job, state: RunState, plan: Plan, news: News) -> None:
        self._run, self._before, self._plan, self._news = run, state, plan, news
        self._draft = Draft(news.room)
        self._board = Board(plan, state, self._draft, news.now)
        self._loads: Counter[str] = Counter()  # open jobs, by group

    def result(self) -> Folded | None:
        board, draft = self._board, self._draft
        for key, signals in self._news.signals.items():
            if not draft.consume(key):
                break
            for signal in signals:
                board.hear(signal)
        for slot, count in self._news.lost.items():
            board.lose(slot, count)
        has_ended = self._advance()
        state = board.settled()
        if state == self._before and not (has_ended or draft.puts or draft.deletes):
            return None
        state = replace(state, folder=self._news.folder, folds=state.folds + 1)
        run = replace(self._run, run=as_text(state), progress=self._progress(has_ended))
        if draft.notes:
            draft.puts.append((f"{keys.run_notes(run)}{state.folds:09d}", encode(Notes(tuple(draft.notes)))))
        return Folded(self._finish(run) if has_ended else run, state, draft.puts, draft.deletes, +draft.undos)

    def _advance(self) -> bool:
        """Goes through as many phases as it can. True if the run has ended."""
        board, draft = self._board, self._draft
        self._close_fans()
        if board.state.phase == "running":
            if not self._run.cancel:
                self._go_forward()
            if board.steps.count(SUCCEEDED) == len(board.steps):  # even after a cancel: the work is done
                return True
            if self._run.cancel:
                board.set(phase="stopping", more=True, verdict="cancelled", error=lifecycle.CANCELLED.reason)
        if board.state.phase == "stopping":
            self._close_fans()
            if RUNNING in board.steps:
                board.set(more=board.state.more and not self._news.stopped)
                return False
            board.begin_rollback()
        if board.is_undoing:
            self._go_back()
            if RUNNING not in board.undos and not draft.is_full:
                board.set(phase="reporting", more=True)
        if board.state.phase == "reporting":
            return self._report()
        board.set(more=draft.is_full)
        return False

    def _go_forward(self) -> None:
        board, needs = self._board, self._plan.needs
        self._loads = board.group_loads()
        unfinished = 0
        for step, letter in enumerate(board.steps):
            if letter == PENDING and not needs[step] & unfinished:
                self._start(step)
            if board.steps[step] != SUCCEEDED:
                unfinished |= 1 << step
        self._expand_fans()

    def _go_back(self) -> None:
        """An undo waits for those of all later steps that depend on its step, and for ever if one fails."""
        board, descendants = self._board, self._plan.descendants
        self._loads = board.group_loads()
        unfinished = 0
        for step in reversed(range(len(board.undos))):
            if board.undos[step] == PENDING and not descendants[step] & unfinished:
                self._start(step)
            if board.undos[step] not in (SUCCEEDED, NEEDLESS):
                unfinished |= 1 << step
        self._expand_fans()

    def _start(self, step: int) -> None:
        board, spec = self._board, self._plan.steps[step]
        if self._draft.is_full or board.state.phase == "stopping":
            return
        try:
            if spec.map:
                self._open_fan(step)
            elif self._group_room(step) > 0 and self._enqueue(step, self._mould(step, self._news.now).puts()):
                board.letters[step] = RUNNING
        except InvalidInput as error:
            board.refuse(step, str(error))

    def _open_fan(self, step: int) -> None:
        board, work = self._board, self._work(step)
        if work.problem:
            raise InvalidInput(work.problem)
        if board.is_undoing and not work.items:
            board.undos[step] = NEEDLESS
        elif self._draft.add(self._mould(step, self._news.now).shared):
            board.letters[step] = RUNNING
            fan = board.fans[step] = Fan(step, len(work.items), self._news.now, succeeded=work.done)
            _pass_over_skipped(fan, work)
            board.close_if_over(fan)

    def _expand_fans(self) -> None:
        """Maps take turns at being first, since one can fill a whole fold."""
        board = self._board
        fans = [fan for fan in board.fans.values() if fan.cursor < fan.total]
        first = board.state.folds % len(fans) if fans else 0
        for fan in fans[first:] + fans[:first]:
            spec = self._plan.steps[fan.step].map
            assert spec
            window = spec.concurrency or max(_LEAST_WINDOW, self._news.window // len(fans))
            room = int(min(window - fan.open, self._group_room(fan.step)))
            if room > 0 and not self._draft.is_full and board.state.phase != "stopping":
                try:
                    self._expand(fan, room)
                except InvalidInput as error:
                    board.break_off(fan, f"item {fan.cursor}: {error}")
                    self._draft.is_full = True  # the next fold closes the map

    def _expand(self, fan: Fan, room: int) -> None:
        work, mould = self._work(fan.step), self._mould(fan.step, fan.started)
        if len(work.items) != fan.total:
            raise InvalidInput(work.problem or "the list has changed in the store")
        while room and fan.cursor < fan.total:
            if not self._enqueue(fan.step, mould.puts(fan.cursor, bytes(work.items[fan.cursor]))):
                return
            fan.cursor += 1
            fan.open += 1
            room -= 1
            _pass_over_skipped(fan, work)

    def _enqueue(self, step: int, puts: Sequence[Put]) -> bool:
        if not self._draft.add(puts):
            return False
        self._loads[self._plan.steps[step].group] += 1
        if not self._board.state.undone and self._board.is_undoing:
            self._board.set(undone=True)
        return True

    def _report(self) -> bool:
        """In this phase `more` says that on_error has yet to be enqueued."""
        board, plan, state, now = self._board, self._plan, self._board.state, self._news.now
        if board.report:
            board.set(reported=board.report == "succeeded")
            return True
        if not plan.graph.on_error or state.reported or (state.verdict != "failed" and not state.undo_error):
            return True
        if state.more:
            ran = {
                step: step_state(letter, board.undos[step])
                for step, letter in enumerate(board.steps)
                if letter not in (PENDING, UNSTARTED)
            }
            mould = Mould(self._run, plan, ON_ERROR, state.resumes, self._news.tasks, now, now)
            try:
                board.set(more=not self._draft.add(mould.for_on_error(state, self._reason(), ran).puts()))
            except InvalidInput as error:
                board.report_error = str(error)
                return True
        return False

    def _finish(self, run: Job) -> Job:
        state, settings, now = self._board.state, settings_of(run.options, None), self._news.now
        if not state.verdict:
            returns = self._plan.graph.returns
            run = replace(run, refs=(self._plan.result_ref((), returns),) if returns else ())
            return lifecycle.finish(run, "succeeded", None, settings, now)
        if state.verdict == "cancelled" and not state.undo_error:
            return lifecycle.finish(run, "cancelled", lifecycle.CANCELLED, settings, now)
        error = Failure(self._reason(), "UndoFailed" if state.undo_error else "StepFailed")
        return lifecycle.finish(run, "failed", error, settings, now)

    def _reason(self) -> str:
        board = self._board
        report = board.report_error and f"on_error failed: {board.report_error}"
        parts = [part for part in (board.state.error, board.state.undo_error, report) if part]
        return "; then ".join(part[: limits.REASON_LENGTH // len(parts) - 7] for part in parts)

    def _progress(self, has_ended: bool) -> str:
        board = self._board
        progress: dict[str, object] = {
            "phase": "ended" if has_ended else board.state.phase,
            "steps": len(board.steps),
            "succeeded": board.steps.count(SUCCEEDED),
        }
        if board.state.undone or board.state.undo_error:
            progress |= {"undone": board.undos.count(SUCCEEDED), "undo_failed": board.undos.count(FAILED)}
        if fans := board.fans.values():
            done = sum(fan.succeeded + fan.failed for fan in fans)
            progress |= {"items": sum(fan.total for fan in fans), "items_done": done}
        return msgspec.json.encode(progress).decode()

    def _close_fans(self) -> None:
        for fan in list(self._board.fans.values()):
            self._board.close_if_over(fan)

    def _group_room(self, step: int) -> float:
        group = self._plan.steps[step].group
        return self._plan.caps[group] - self._loads[group] if group else inf

    def _work(self, step: int) -> Work:
        if (work := self._news.works.get(slot_of(step, self._board.is_undoing))) is None:
            raise NeedsWork(step, self._board.is_undoing)
        return work

    def _mould(self, step: int, ready: float) -> Mould:
        undo, news = self._board.is_undoing, self._news
        resumes = self._board.state.resumes
        mould = Mould(self._run, self._plan, slot_of(step, undo), resumes, news.tasks, news.now, ready)
        return mould.for_step(step, undo)


def _pass_over_skipped(fan: Fan, work: Work) -> None:
    while fan.cursor in work.skip:
        fan.cursor += 1
