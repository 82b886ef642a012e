"""Holds the cluster's account of the jobs against the tasks' own journal."""

from collections.abc import Sequence
from dataclasses import dataclass

from cluster import JobInfo
from examples.demo.journal import Entry, Step
from examples.demo.shop import Order


@dataclass(frozen=True)
class Check:
    claim: str
    of: int
    wrong: list[str]  # job ids

    @property
    def passed(self) -> bool:
        """A claim about no jobs at all has shown nothing."""
        return self.of > 0 and not self.wrong


def cut_short(entries: Sequence[Entry], victim: str) -> set[str]:
    """The jobs whose last act on the killed node was in the middle of an attempt."""
    last = {entry.job: entry.step for entry in entries if entry.node == victim}
    return {job for job, step in last.items() if step in ("started", "charged", "packed")}


def restarts(entries: Sequence[Entry], victim: str) -> dict[str, Entry]:
    """For each of those jobs, its next start on another node, if it has had one."""
    interrupted = cut_short(entries, victim)
    found: dict[str, Entry] = {}
    for entry in entries:
        if entry.node == victim:
            found.pop(entry.job, None)
        elif entry.job in interrupted:
            found.setdefault(entry.job, entry)
    return found


def tally(
    orders: Sequence[Order], jobs: Sequence[JobInfo], entries: Sequence[Entry], victim: str, sent_twice: str
) -> list[Check]:
    info = {job.id: job for job in jobs}
    everyone = {order.id for order in orders} | info.keys() | {entry.job for entry in entries}
    stolen = {order.id for order in orders if order.card == "stolen"}
    payable = {order.id for order in orders} - stolen

    def did(job: str, *steps: Step) -> list[Entry]:
        return [entry for entry in entries if entry.job == job and (not steps or entry.step in steps)]

    def shipped(job: str) -> bool:
        """The one recorded outcome is that of the last attempt which the journal saw."""
        if job not in info or not did(job):
            return False
        last, recorded = did(job)[-1], info[job]
        seen = (last.step, last.attempt, f"shipped by {last.node}")
        return recorded.state == "succeeded" and seen == ("shipped", recorded.attempt, recorded.result)

    def charged_once(job: str) -> bool:
        return len({entry.key for entry in did(job, "charged")}) == 1

    def retried(job: str) -> bool:
        return shipped(job) and info[job].attempt > did(job, "timed_out")[-1].attempt

    def refused(job: str) -> bool:
        failed = job in info and info[job].state == "failed"
        # An attempt on the killed node may have died before its verdict was recorded.
        verdicts = [entry for entry in did(job, "declined") if entry.node != victim]
        declined = bool(did(job, "declined")) and len(verdicts) <= 1
        return failed and declined and not did(job, "charged", "shipped")

    def ran_once(job: str) -> bool:
        return len([entry for entry in did(job, "started") if entry.attempt == 1]) == 1 and charged_once(job)

    def taken_over(job: str) -> bool:
        return job in info and info[job].node != victim and (shipped(job) or refused(job))

    def took_turns(job: str) -> bool:
        attempts = [entry.attempt for entry in did(job)]
        starts = [entry.attempt for entry in did(job, "started")]
        return job in payable | stolen and attempts == sorted(attempts) and len(starts) == len(set(starts))

    claims = [
        ("payable orders were shipped", payable, shipped),
        ("were charged exactly once", payable, charged_once),
        ("that met a silent bank were retried", {job for job in everyone if did(job, "timed_out")}, retried),
        ("with a stolen card failed without a retry", stolen, refused),
        ("that was sent twice ran as one job", {sent_twice}, ran_once),
        (f"that died with {victim} were finished by a survivor", cut_short(entries, victim), taken_over),
        ("never ran in two places at once", everyone, took_turns),
    ]
    return [
        Check(claim, len(ids), sorted(job for job in ids if not holds(job))) for claim, ids, holds in claims
    ]
