"""The app that these tests add to the image."""

import asyncio
import os
import subprocess
import tempfile

from cluster import App, Breaker, Limit, Retry, current_job

app = App()
ONCE = Retry(attempts=1)


@app.task
def inspect() -> dict[str, int | bool | str]:
    import humanize  # from the pip line of the documented Dockerfile

    subprocess.run("sleep 0.1 &", shell=True, check=True)  # leaves an orphan
    with tempfile.TemporaryFile():
        return {"uid": os.getuid(), "can write": os.access(".", os.W_OK), "third": humanize.ordinal(3)}


@app.task(retry=ONCE)
async def work(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return current_job().node


@app.task(retry=ONCE)
async def outlast_a_node() -> None:
    if current_job().attempt == 1:
        await asyncio.Event().wait()


@app.task(retry=Retry.fixed(0.1, attempts=2), limit=Limit(4))
async def flaky(failures: int) -> None:
    if current_job().attempt <= failures:
        raise RuntimeError("not yet")


@app.task(retry=ONCE, breaker=Breaker("bank", failures=2, reset=3600))
async def charge() -> None:
    raise RuntimeError("the bank is down")


@app.task(retry=ONCE)
async def cannot_undo() -> None:
    raise RuntimeError("it cannot be undone")
