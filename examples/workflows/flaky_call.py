"""A flaky call gets 5 attempts, 1 s apart and doubling up to 30 s, and reports each retry.

jobcluster dev flaky_call:app
python flaky_call.py
"""

import asyncio

from cluster import App, Client, Retry, Workflow, current_job

app = App()


def report(error: BaseException, attempt: int) -> None:
    print(f"attempt {attempt} failed and will be retried: {error}")


@app.task(retry=Retry(attempts=5, initial=1, factor=2, cap=30), on_retry=report)
async def fetch_rate(currency: str, outages: int) -> float:
    if current_job().attempt <= outages:
        raise ConnectionError(f"the bank has no {currency} rate just now")
    return 1.25


@app.task
async def convert(amount: float, rate: float) -> float:
    return amount * rate


def conversion(amount: float, outages: int) -> Workflow[float]:
    flow = Workflow("conversion")
    rate = flow.step(fetch_rate.bind("CHF", outages))
    return flow.returns(flow.step(convert.bind(amount, rate.result)))


async def main() -> None:
    async with Client() as client:
        run = await client.start(conversion(100, outages=2))
        print(f"{await run.result()}, after {(await client.get_run(run.id)).steps[0].attempts} attempts")


if __name__ == "__main__":
    asyncio.run(main())
