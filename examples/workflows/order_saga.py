"""An order as a saga: reserve, pay, ship. Shipping fails, so the refund comes, and then the release.

jobcluster dev order_saga:app
python order_saga.py
"""

import asyncio

from pydantic import BaseModel

from cluster import App, Client, FailedRun, JobFailed, Outcome, Unrecoverable, Workflow

app = App()


class Order(BaseModel):
    number: int
    cents: int
    country: str


@app.task
async def reserve(order: Order) -> str:
    print(f"reserved stock for order {order.number}")
    return f"stock-{order.number}"


@app.task
async def release(order: Order) -> None:
    print(f"released the stock of order {order.number}")


@app.task(timeout=30)
async def pay(order: Order, reservation: str) -> str:
    print(f"charged {order.cents} cents for {reservation}")
    return f"payment-{order.number}"


@app.task
async def refund(order: Order, outcome: Outcome[str]) -> None:
    # With no value, paying timed out or was lost: only the provider knows whether it went through.
    print(f"refunded {outcome.value or f'any payment for order {order.number}'}")


@app.task
async def ship(order: Order) -> str:
    if order.country == "Atlantis":
        raise Unrecoverable(f"no carrier delivers to {order.country}")
    return f"parcel-{order.number}"


@app.task
async def tell_support(failure: FailedRun) -> None:
    print(f"told support about {failure.id}: {failure.error}")


def checkout(order: Order) -> Workflow[str]:
    flow = Workflow("order", on_error=tell_support)
    stock = flow.step(reserve.bind(order), undo=release)
    paid = flow.step(pay.bind(order, stock.result), undo=refund)
    return flow.returns(flow.step(ship.bind(order), after=[paid]))


async def main() -> None:
    async with Client() as client:
        run = await client.start(checkout(Order(number=7, cents=1999, country="Atlantis")))
        try:
            print(await run.result())
        except JobFailed as error:
            print(error)
        for step in (await client.get_run(run.id)).steps:
            print(f"  {step.name}: {step.state}")


if __name__ == "__main__":
    asyncio.run(main())
