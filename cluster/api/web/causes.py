"""Failed jobs, grouped by what went wrong."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from cluster.core.views import JobInfo

# A word with a digit is an id, a time or an amount, unless it is a status code or the error's class.
_WORD = re.compile(r"^\w+:|\b(?:HTTP|Errno|status|code) \d+\b|([\w.@-]+)")


@dataclass(frozen=True)
class Cause:
    key: str
    jobs: list[JobInfo]  # in the order given

    @property
    def wordings(self) -> int:
        return len({reason_of(job) for job in self.jobs})


def group(jobs: Iterable[JobInfo]) -> list[Cause]:
    """The most frequent first."""
    groups: dict[tuple[str, str, str], list[JobInfo]] = {}
    for job in jobs:
        groups.setdefault((job.queue, job.task, _pattern(reason_of(job))), []).append(job)
    causes = [Cause(hashlib.sha256(ascii(key).encode()).hexdigest()[:16], it) for key, it in groups.items()]
    return sorted(causes, key=lambda cause: -len(cause.jobs))


def reason_of(job: JobInfo) -> str:
    return job.error.reason if job.error else ""


def _pattern(reason: str) -> str:
    return _WORD.sub(lambda word: "#" if re.search(r"\d", word[1] or "") else word[0], reason[:200])
