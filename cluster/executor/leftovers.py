"""Threads and processes that outlive an attempt in a solo executor.

Nothing can stop them safely one by one, so an executor that has some is replaced.
"""

import os
import threading
from contextlib import suppress

import psutil

from cluster.executor.threads import THREAD_NAME

_ACCOUNTED_FOR = (THREAD_NAME, "asyncio_")  # idle, or `offspring` would still be waiting


class Leftovers:
    """What exists when this is made belongs to the app, not to an attempt."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._processes = _group() | _descendants()

    def exist(self, stopped: bool) -> bool:
        """Errors are common and libraries start daemon threads on first use, so a stop is searched harder."""
        for thread in set(threading.enumerate()) - self._threads:
            if (stopped or not thread.daemon) and not thread.name.startswith(_ACCOUNTED_FOR):
                return True
        return bool((_group() | _descendants() if stopped else _group()) - self._processes)


def _group() -> set[int]:
    members, group = set(), os.getpgrp()
    for pid in psutil.pids():
        with suppress(OSError):
            if pid and os.getpgid(pid) == group:
                members.add(pid)
    return members


def _descendants() -> set[int]:
    return {child.pid for child in psutil.Process().children(recursive=True)}
