"""Addresses. Every page is one segment and every link is relative, so any path prefix works.

Ids and names travel only in query strings: paths lose "..", and form fields change line breaks.
"""

import re
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote, urlencode

from cluster.core.errors import InvalidInput
from cluster.core.records import STATES
from cluster.core.requests import JobFilter
from cluster.core.views import JobInfo

Query = Mapping[str, str]
T = TypeVar("T", bound=str)

HOME = "./"
_OWN = re.compile(r"(\./|[a-z]+)(\?[A-Za-z0-9%&=_.~+-]*)?")


def url(page: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """Empty values are left out."""
    values = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return f"{page}?{urlencode(values, quote_via=quote)}" if values else page


def job_url(job: JobInfo) -> str:
    return url("run" if job.is_run else "job", queue=job.queue, id=job.id)


def way_back(query: Query) -> str:
    """The page to show after an action. Never one on another site."""
    back = query.get("back", "")
    return back if _OWN.fullmatch(back) else HOME


def filter_in(query: Query) -> JobFilter:
    state = choice_in(query, "state", STATES) if query.get("state") else None
    return JobFilter(query.get("queue", ""), state, query.get("task", ""), bool(query.get("runs")))


def filter_query(filter: JobFilter) -> dict[str, object]:
    return {"queue": filter.queue, "state": filter.state, "task": filter.task, "runs": int(filter.runs)}


def choice_in(query: Query, name: str, choices: tuple[T, ...]) -> T:
    given = query.get(name, "")
    if given not in choices:
        raise InvalidInput(f"the {name} must be one of {', '.join(choices)}, not {given[:40]!r}")
    return choices[choices.index(given)]


def number_in(query: Query, name: str, default: int = 0) -> int:
    given = query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}", given):
        raise InvalidInput(f"the {name} must be a whole number, not {given[:40]!r}")
    return int(given)
