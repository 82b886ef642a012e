"""Values as plain text for people. Nothing here imports rich, so that errors and JSON start quickly."""

import sys
from datetime import datetime


def safe(text: str) -> str:
    """One line that cannot act on a terminal: control and direction characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def safe_lines(text: str) -> str:
    return "\n".join(map(safe, text.expandtabs(4).split("\n")))


def complain(message: str) -> None:
    # Further lines are indented, so that none can pass for a message of its own.
    print("error: " + safe_lines(message.rstrip()).replace("\n", "\n  "), file=sys.stderr)


def duration(seconds: float) -> str:
    """Its two largest units, in the form that the options take."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")][0 if days else 1 if hours else 2 :]
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def relative(time: float, now: float) -> str:
    if abs(time - now) < 1:
        return "now"
    span = duration(round(abs(time - now)))
    return f"in {span}" if time > now else f"{span} ago"


def clock(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def size(count: float) -> str:
    for unit, scale in (("GiB", 1024**3), ("MiB", 1024**2), ("KiB", 1024)):
        if count >= scale:
            return f"{round(count / scale, 1):g} {unit}"
    return f"{count:.0f} B"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
