"""Split into 10 chunks, work on at most 5 at a time wherever there is room, then merge.

jobcluster dev split_and_merge:app      (or `jobcluster node`, three times, on one etcd)
python split_and_merge.py
"""

import asyncio

from pydantic import BaseModel

from cluster import App, Client, Workflow, current_job

app = App()


class Part(BaseModel):
    total: int
    node: str


class Summary(BaseModel):
    total: int
    nodes: list[str]  # that worked on each chunk


@app.task
async def split(up_to: int, chunks: int) -> list[list[int]]:
    return [list(range(first, up_to + 1, chunks)) for first in range(1, chunks + 1)]


@app.task
async def add_up(numbers: list[int]) -> Part:
    await asyncio.sleep(1)
    return Part(total=sum(numbers), node=current_job().node)


@app.task
async def merge(parts: list[Part]) -> Summary:
    return Summary(total=sum(part.total for part in parts), nodes=[part.node for part in parts])


def summation(up_to: int) -> Workflow[Summary]:
    flow = Workflow("sum")
    chunks = flow.step(split.bind(up_to, chunks=10))
    parts = flow.map(add_up, over=chunks.result, concurrency=5)
    return flow.returns(flow.step(merge.bind(parts.result)))


async def main() -> None:
    async with Client() as client:
        summary = await (await client.start(summation(1000))).result()
        print(f"{summary.total}, from {len(summary.nodes)} chunks on {', '.join(sorted(set(summary.nodes)))}")


if __name__ == "__main__":
    asyncio.run(main())
