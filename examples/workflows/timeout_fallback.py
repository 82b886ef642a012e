"""A long step times out into its fallback, and the next step goes on with the fallback's result.

jobcluster dev timeout_fallback:app
python timeout_fallback.py
"""

import asyncio

from cluster import App, Client, Workflow, current_job

app = App()


@app.task
async def personal_picks(user: str) -> list[str]:
    await asyncio.sleep(3600)
    return [f"something just for {user}"]


@app.task
async def best_sellers(user: str) -> list[str]:
    if cause := current_job().cause:
        print(f"{cause.task} {cause.error.reason}, so {user} gets the best sellers")
    return ["tea", "biscuits"]


@app.task
async def write_mail(user: str, picks: list[str]) -> str:
    return f"Dear {user}, try our {' and '.join(picks)}."


def newsletter(user: str) -> Workflow[str]:
    flow = Workflow("newsletter")
    picks = flow.step(personal_picks.bind(user).options(timeout=2, fallback=best_sellers))
    return flow.returns(flow.step(write_mail.bind(user, picks.result)))


async def main() -> None:
    async with Client() as client:
        print(await (await client.start(newsletter("reader"))).result())


if __name__ == "__main__":
    asyncio.run(main())
