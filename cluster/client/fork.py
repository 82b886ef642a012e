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
_CLEAN_UP = 0.05  # gRPC finishes shutting down on a thread of its own, and offers no way to wait for that
_PAUSES = [0, 0.002, 0.01, 0.05, 0.2, 0.5]


class Channels(Protocol):
    loop: asyncio.AbstractEventLoop

    async def disconnect(self) -> None: ...


_all: WeakSet[Channels] = WeakSet()
_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_lock = threading.RLock()  # held across a fork
importing = threading.Lock()  # a child forked in the middle of an import would wait for it for ever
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
    _loops.add(channels.loop)


async def clear_to_connect() -> None:
    while _holding:
        await asyncio.sleep(0.005)


def _polling() -> bool:
    return any("_poll_wrapper" in thread.name for thread in threading.enumerate())


async def _disconnect_here() -> None:
    loop = asyncio.get_running_loop()
    for channels in _all.copy():
        if channels.loop is loop:
            await channels.disconnect()


def _disconnect_all() -> bool:
    """On the loops of other threads. Says whether there are any."""
    global _holding
    _holding = True
    loops = [loop for loop in _loops.copy() if loop.is_running() and loop is not asyncio._get_running_loop()]
    wait([asyncio.run_coroutine_threadsafe(_disconnect_here(), loop) for loop in loops], _PATIENCE)
    return bool(loops)


def _before_fork() -> None:
    global _was_polling
    _lock.acquire()
    in_use = _polling()
    # Cancelled calls take a few turns of their loop to end, and some end in reference cycles.
    for pause in _PAUSES if _disconnect_all() else [0]:
        if _polling():
            time.sleep(pause)
            gc.collect()
    _was_polling = _polling()
    _disconnect_all()  # a loop that stopped the polling thread may still hold gRPC's lock: let it finish
    if in_use and not _was_polling:
        time.sleep(_CLEAN_UP)
    importing.acquire()


def _in_parent() -> None:
    global _holding
    _holding = False
    importing.release()
    _lock.release()


def _in_child() -> None:
    global _holding, _lock, _spoiled
    _holding, _lock, _spoiled = False, threading.RLock(), _spoiled or _was_polling
    _all.clear()
    _loops.clear()
    importing.release()


def _at_exit() -> None:
    """The polling thread must not be left to run into the interpreter's shutdown."""
    global _holding
    with _lock:
        _disconnect_all()
        _holding = False  # a later exit handler may still enqueue


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)
