"""An app whose executors each write their spans to a file in the folder $SPANS."""

import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from cluster import App, Retry, current_job


def lifespan():
    with Path(os.environ["SPANS"], f"{os.getpid()}.spans").open("w") as file:
        exporter = ConsoleSpanExporter(out=file, formatter=lambda span: span.to_json(indent=None) + "\n")
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        yield


app = App(lifespan=lifespan)


@app.task(queue="east")
async def split(count: int) -> list[int]:
    return list(range(count))


@app.task(queue="west")
async def square(n: int) -> int:
    with trace.get_tracer("app").start_as_current_span("multiply"):
        return n * n


@app.task(queue="east", retry=Retry.fixed(0.01, attempts=2))
async def total(squares: list[int]) -> int:
    if current_job().attempt == 1:
        raise ConnectionError("try again")
    return sum(squares)
