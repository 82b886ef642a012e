"""OpenTelemetry. Nothing here imports it unless the application has done so first."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cluster.core.records import Failure, Job

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_FLUSH_MILLISECONDS = 2000


def traceparent() -> str:
    """The current span as a W3C traceparent, or "" if there is none."""
    if "opentelemetry.trace" not in sys.modules:
        return ""
    span = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else ""


def in_use() -> bool:
    """Whether the application has set a tracer provider."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@contextmanager
def attempt_span(job: Job) -> Iterator["Span"]:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes: dict[str, str | int] = {
        "messaging.system": "jobcluster",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "jobcluster.task": job.task,
        "jobcluster.attempt": job.attempt,
        "jobcluster.node": job.node,
    }
    if job.parent:
        attributes |= {"jobcluster.run": job.parent.id, "jobcluster.step": job.parent.step}
    parent = TraceContextTextMapPropagator().extract({"traceparent": job.trace}, Context())
    tracer = trace.get_tracer("jobcluster")
    with tracer.start_as_current_span(job.task, parent, trace.SpanKind.CONSUMER, attributes) as span:
        yield span


def record_outcome(span: "Span", outcome: str, error: Failure | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("jobcluster.outcome", outcome)
    if error:
        span.set_status(StatusCode.ERROR, error.reason)
        details = {"type": error.type, "message": error.reason, "stacktrace": error.traceback}
        span.add_event("exception", {f"exception.{name}": text for name, text in details.items()})


def flush() -> None:
    if in_use():
        from opentelemetry import trace

        if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            force_flush(_FLUSH_MILLISECONDS)
