"""Waiting for a condition. Both forms give its first true value, or fail the test."""

import asyncio
import inspect
import time


def until(condition, timeout=30, *, every=0.02, what=""):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, _gave_up(condition, what, timeout, value)
        time.sleep(every)
    assert not inspect.isawaitable(value), "an async condition needs `await until_async(...)`"
    return value


async def until_async(condition, timeout=30, *, every=0.02, what=""):
    """The condition may be plain or async. Time is the loop's, so a virtual clock works too."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert clock() < deadline, _gave_up(condition, what, timeout, value)
        await asyncio.sleep(every)


def _gave_up(condition, what, timeout, value):
    return f"waited {timeout} s for {what or condition}; it last gave {value!r}"
