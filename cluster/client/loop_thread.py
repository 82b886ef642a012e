"""The one event loop on which every BlockingClient of a process runs. Its thread starts on first use."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_SIGNAL_CHECK = 0.2  # a signal that lands on another thread does not end this one's wait

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def run(work: Coroutine[Any, Any, T]) -> T:
    """Blocks until `work` is done. Ctrl-C, or any other interruption, cancels it."""
    loop = _loop or _start()
    tasks: list[asyncio.Task[T]] = []
    done = threading.Lock()
    done.acquire()

    def begin() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(lambda _: done.release())

    # Not `run_coroutine_threadsafe`: an interruption inside it leaves work that nobody can cancel.
    try:
        loop.call_soon_threadsafe(begin)
        while not done.acquire(timeout=_SIGNAL_CHECK):
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel() if tasks else work.close())
        raise
    return tasks.pop().result()  # popped, or the error that it holds would be in a cycle with this frame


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
