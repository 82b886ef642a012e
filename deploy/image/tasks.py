"""The tasks that the image starts with, for trying out a cluster. Copy your own tasks.py over this one."""

import asyncio

from cluster import App, Retry

app = App()


@app.task
async def echo(text: str) -> str:
    return text


@app.task
async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(retry=Retry(attempts=3))
async def fail(reason: str = "asked to") -> None:
    raise RuntimeError(reason)
