"""Our tasks. Unless one says otherwise, it returns its payload's length, as the rivals' do."""

import asyncio
import time
from pathlib import Path

from cluster import App, Limit, Unrecoverable

NAP = 0.05

app = App()


@app.task
async def noop(data: str) -> int:
    return len(data)


@app.task
def plain(data: str) -> int:
    return len(data)


@app.task
async def nap(data: str) -> int:
    await asyncio.sleep(NAP)
    return len(data)


@app.task
async def lateness(data: str) -> float:
    """Seconds since the producer's reading of the same clock."""
    return time.monotonic() - float(data)


@app.task
async def hang_once(data: str) -> int:
    """The first attempt creates the file named, and never ends."""
    if not Path(data).exists():
        Path(data).touch()
        await asyncio.Event().wait()
    return len(data)


@app.task
async def fail(data: str) -> int:
    raise Unrecoverable("as planned")


@app.task(limit=Limit(1000, key="key"))
async def limited(data: str, key: int) -> int:
    return len(data)


@app.task
async def unlimited(data: str, key: int) -> int:
    return len(data)


@app.task(limit=Limit(1))
async def hog(data: str) -> int:
    """The first to start holds all the others back."""
    await asyncio.Event().wait()
    return len(data)
