"""The app for nodes that get killed. Tasks keep a diary in a file, and wait while a hold file exists."""

import asyncio
from pathlib import Path

from cluster import App, Outcome, Unrecoverable, current_job

app = App()


async def note(folder, line):
    with Path(folder, "diary").open("a") as diary:
        diary.write(f"{line}\n")
    hold = Path(folder, f"hold {line}")
    if hold.exists():
        Path(folder, f"held on {current_job().node}").touch()
    while hold.exists():
        await asyncio.sleep(0.02)


@app.task
async def act(folder: str, name: str) -> str:
    await note(folder, name)
    if name == "ship":
        raise Unrecoverable("no carrier")
    return name


@app.task
async def undo(folder: str, outcome: Outcome[str]) -> None:
    await note(folder, f"undo {outcome.value}")


@app.task
async def double(n: int, folder: str) -> int:
    if n == 3000:
        await note(folder, "item")
    return 2 * n


@app.task
async def join(folder: str, doubles: list[int]) -> bool:
    await note(folder, "join")
    return doubles == [2 * n for n in range(10_000)]
