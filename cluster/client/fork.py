"""Lets gRPC survive a fork.

grpc.aio has a polling thread for as long as any channel or call exists, and a child that inherits
that state hangs or crashes. So just before a fork we close the channels that run on other threads'
loops, which is those of every BlockingClient; their calls are resent afterwards. If the thread
outlives that, the child is told so at once.
"""

import asyncio
import atexit
import gc
import os
import threading
import time
from concurrent.futures import wait
from typing import Protocol
from weakref import WeakSet

from cluster.core.errors import ClusterError

_PATIENCE = 2.0


class Channels(Protocol):
    loop: asyncio.AbstractEventLoop

    async def disconnect(self) -> None: ...


_all: WeakSet[Channels] = WeakSet()
_lock = threading.RLock()  # held across a fork
_holding = False  # no channel may open
_was_polling = False
_spoiled = False


def register(channels: Channels) -> None:
    if _spoiled:
        raise ClusterError(
            "this process was forked while grpc.aio was in use, and gRPC cannot work in it. Before the "
            "fork, close every async Client (or use BlockingClient there), or start workers with 'spawn'"
        )
    _all.add(channels)


async def clear_to_connect() -> None:
    while _holding:
        await asyncio.sleep(0.005)


def _polling() -> bool:
    return any("_poll_wrapper" in thread.name for thread in threading.enumerate())


def _disconnect_all() -> bool:
    """Whether there was any that could be."""
    global _holding
    _holding = True
    here = asyncio._get_running_loop()
    elsewhere = [each for each in _all.copy() if each.loop.is_running() and each.loop is not here]
    wait([asyncio.run_coroutine_threadsafe(each.disconnect(), each.loop) for each in elsewhere], _PATIENCE)
    return bool(elsewhere)


def _before_fork() -> None:
    global _was_polling
    _lock.acquire()
    # Cancelled calls take a few turns of their loop to end, and some end in reference cycles.
    pauses = [0, 0.002, 0.01, 0.05, 0.2, 0.5] if _disconnect_all() else [0]
    for pause in pauses:
        if _polling():
            time.sleep(pause)
            gc.collect()
    _was_polling = _polling()


def _in_parent() -> None:
    global _holding
    _holding = False
    _lock.release()


def _in_child() -> None:
    global _holding, _lock, _spoiled
    _holding, _lock, _spoiled = False, threading.RLock(), _spoiled or _was_polling
    _all.clear()


def _at_exit() -> None:
    """The polling thread must not be left to run into the interpreter's shutdown."""
    global _holding
    with _lock:
        _disconnect_all()
        _holding = False  # a later exit handler may still enqueue


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)
