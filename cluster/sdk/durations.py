"""Durations and moments as users give them."""

from datetime import datetime, timedelta

from cluster.core.checks import check_number, check_seconds
from cluster.core.errors import InvalidInput

Duration = float | timedelta

_YEAR_9999 = 253_370_764_800


def seconds(duration: Duration, what: str = "a duration") -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, bool) or not isinstance(duration, int | float):
        raise InvalidInput(f"{what} must be a number of seconds or a timedelta, not {duration!r}")
    check_seconds(what, duration)
    return float(duration)


def unix_time(moment: datetime | float, what: str) -> float:
    if isinstance(moment, datetime):
        if moment.utcoffset() is None:
            raise InvalidInput(f"{what} needs a time zone, as in datetime.now(UTC); {moment} has none")
        moment = moment.timestamp()
    check_number(f"{what} (a datetime, or Unix time)", moment, 0, _YEAR_9999)
    return float(moment)
