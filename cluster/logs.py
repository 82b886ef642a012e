"""One log for nodes, executors and tasks, on stderr: readable on a terminal, JSON elsewhere."""

import json
import logging
import re
import sys
import time
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from cluster.core.errors import InvalidInput
from cluster.core.words import printable
from cluster.sdk.context import running

LEVELS = ("debug", "info", "warning", "error", "critical")
FORMATS = ("auto", "text", "json")

_COLORS = {"debug": "2", "info": "32", "warning": "33", "error": "31", "critical": "1;31"}
_BARE = re.compile(r"[\w.:/@+,\[\]-]+")


def configure(level: str = "info", format: str = "auto") -> None:
    """Routes structlog, `logging` and warnings to stderr."""
    if level.lower() not in LEVELS:
        raise InvalidInput(f"the log level must be one of {', '.join(LEVELS)}, not {level!r}")
    if format not in FORMATS:
        raise InvalidInput(f"the log format must be one of {', '.join(FORMATS)}, not {format!r}")
    terminal = sys.stderr.isatty()
    as_text = format == "text" or (format == "auto" and terminal)
    render: Processor = _Text(colors=terminal) if as_text else _json
    enrich: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt=None if as_text else "iso", utc=True),
        _add_job,
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        [*enrich, render],
        structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[structlog.stdlib.ExtraAdder(), structlog.stdlib.add_logger_name, *enrich],
        processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, render],
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)


def _add_job(_: object, __: str, event: EventDict) -> EventDict:
    if attempt := running.get(None):
        job = attempt.start.job
        return {"job": job.id, "queue": job.queue, "task": job.task, "attempt": job.attempt, **event}
    return event


def _json(_: object, __: str, event: EventDict) -> str:
    line = {key: event.pop(key, "") for key in ("timestamp", "level", "event")} | dict(event)
    try:
        return json.dumps(line, default=repr, allow_nan=False)
    except (TypeError, ValueError):  # NaN, a cycle or an odd key must not cost the line
        return json.dumps({str(key): str(value) for key, value in line.items()})


class _Text:
    def __init__(self, colors: bool) -> None:
        self._colors = colors

    def __call__(self, _: object, __: str, event: EventDict) -> str:
        level = event.pop("level")
        # Each line of a traceback gets a margin, so that none can pass for a record.
        traceback = "\n".join(str(event.pop(key, "") or "") for key in ("exception", "traceback")).strip("\n")
        margin = [f"\n    {self._paint('2', '|')} {printable(line)}" for line in traceback.splitlines()]
        words = [
            self._paint("2", time.strftime("%H:%M:%S", time.localtime(event.pop("timestamp")))),
            self._paint(_COLORS.get(level, "0"), f"{level:7}"),
            self._paint("1", printable(str(event.pop("event", "")))),
            *(self._paint("2", f"{printable(str(key))}=") + _value(value) for key, value in event.items()),
        ]
        return " ".join(words) + "".join(margin)

    def _paint(self, style: str, text: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colors else text


def _value(value: Any) -> str:
    return printable(value if isinstance(value, str) and _BARE.fullmatch(value) else repr(value))
