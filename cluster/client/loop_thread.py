"""The one event loop on which every BlockingClient of a process runs. Its thread starts on first use."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNAL_CHECK = 0.2  # a signal that lands on another thread does not end this one's wait

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def run(work: Coroutine[Any, Any, T]) -> T:
    """Blocks until `work` is done. Ctrl-C, or any other interruption, cancels it."""
    future = asyncio.run_coroutine_threadsafe(work, _loop or _start())
    try:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(_SIGNAL_CHECK)
        return future.result()
    finally:
        future.cancel()
        del future  # or the error that it holds would be in a cycle with this frame


def _start() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            loop = asyncio.SelectorEventLoop()
            threading.Thread(target=loop.run_forever, name="jobcluster-client", daemon=True).start()
            _loop = loop
        return _loop


def _forget() -> None:
    """A forked child has no such thread. It must not close the loop, whose selector is its parent's too."""
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_forget)
