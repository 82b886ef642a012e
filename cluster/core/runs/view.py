"""A run as people see it."""

from collections.abc import Mapping

from msgspec.structs import replace

from cluster.core.graph import RunInfo, StepInfo, StepState
from cluster.core.records import Job
from cluster.core.runs import state as letters
from cluster.core.runs.check import dependencies
from cluster.core.runs.plan import Plan
from cluster.core.runs.state import PENDING, RUNNING, Note, RunState, slot_of
from cluster.core.views import JobInfo

_STEP_STATES: dict[str, StepState] = {
    PENDING: "pending",
    RUNNING: "running",
    letters.SUCCEEDED: "succeeded",
    letters.FAILED: "failed",
    letters.FAILED_UNSURE: "failed",
}
_UNDO_STATES: dict[str, StepState] = {
    RUNNING: "undoing",
    letters.SUCCEEDED: "undone",
    letters.FAILED: "undo_failed",
}


def step_state(letter: str, undo: str) -> StepState:
    return _UNDO_STATES.get(undo) or _STEP_STATES.get(letter, "cancelled")


def running_slots(plan: Plan, state: RunState) -> list[str]:
    """Of the steps and undos that are one job each."""
    return [
        slot_of(step, undo)
        for undo, text in ((False, state.steps), (True, state.undos))
        for step, letter in enumerate(text)
        if letter == RUNNING and not plan.steps[step].map
    ]


def run_info(
    job: JobInfo, plan: Plan, state: RunState, notes: Mapping[str, Note], jobs: Mapping[str, Job]
) -> RunInfo:
    """`jobs` are those of the running slots."""
    has_ended = job.state != "running"
    steps = []
    for number, step in enumerate(plan.steps):
        letter, undo = state.steps[number : number + 1] or PENDING, state.undos[number : number + 1]
        info = StepInfo(
            step.name,
            step.call.task,
            "skipped" if letter == PENDING and (has_ended or state.verdict) else step_state(letter, undo),
            tuple(dependencies(step)),
            step.call.queue,
            is_map=step.map is not None,
            undo_task=step.undo.task if step.undo else "",
            undo_queue=step.undo.queue if step.undo else "",
        )
        if note := _latest(plan, state, number, letter, False, notes, jobs):
            info = _with_note(replace(info, state=note.state) if letter == letters.UNSTARTED else info, note)
        if undo in _UNDO_STATES and (note := _latest(plan, state, number, undo, True, notes, jobs)):
            info = replace(
                info, undo_job_id=note.job_id, undo_reason=note.reason, items_undone=note.succeeded
            )
        steps.append(info)
    phase = "running" if state.phase == "loading" else state.phase
    return RunInfo(job, "ended" if has_ended else phase, tuple(steps))


def _latest(
    plan: Plan,
    state: RunState,
    step: int,
    letter: str,
    undo: bool,
    notes: Mapping[str, Note],
    jobs: Mapping[str, Job],
) -> Note | None:
    """The note on how it ended, or one like it on how far it has come."""
    slot = slot_of(step, undo)
    if letter != RUNNING:
        return None if letter == PENDING else notes.get(slot)
    note = Note(slot, "succeeded")
    if fan := next((fan for fan in state.fans if fan.step == step), None):
        note = replace(note, started=fan.started, reason=fan.reason)
        return replace(note, items=fan.total, succeeded=fan.succeeded, failed=fan.failed)
    if job := jobs.get(slot):
        note = replace(note, started=job.history[0].started if job.history else job.started)
        note = replace(note, attempts=job.attempt, fell_back=job.replaced is not None)
        note = replace(note, reason=job.error.reason if job.error else "")
    return replace(note, job_id=plan.job_id(slot, state.resumes))


def _with_note(info: StepInfo, note: Note) -> StepInfo:
    return replace(
        info,
        job_id=note.job_id,
        started=note.started,
        finished=note.finished,
        attempts=note.attempts,
        reason=note.reason,
        fell_back=note.fell_back,
        items=note.items,
        items_succeeded=note.succeeded,
        items_failed=note.failed,
    )
