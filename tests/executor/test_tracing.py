import json
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider

from cluster import Call
from cluster.core.frames import Answer, Exit
from cluster.executor.process import ProcessLauncher
from tests.executor.driver import Driver


async def test_one_trace_runs_from_the_enqueue_through_the_attempt_to_its_own_enqueues(monkeypatch, capfd):
    assert Call("relay").request().trace == ""
    with TracerProvider().get_tracer("test").start_as_current_span("request") as request:
        parent = Call("relay").request().trace
    monkeypatch.chdir(Path(__file__).parents[2])
    launcher = ProcessLauncher("tests.executor.traced:app")
    try:
        driver = await Driver.launch(launcher, solo=True)
        driver.start("relay", trace=parent)
        asked = await driver.next()
        driver.send(Answer(asked.ask))
        await driver.done()
        driver.send(Exit())
        await driver.exit
    finally:
        await launcher.close()

    span = json.loads(capfd.readouterr().out)
    ids = [int(span["context"][name], 16) for name in ("trace_id", "span_id")]
    assert (ids[0], int(span["parent_id"], 16)) == (request.context.trace_id, request.context.span_id)
    assert [int(part, 16) for part in asked.job.trace.split("-")[1:3]] == ids
    assert (span["name"], span["attributes"]["messaging.message.id"]) == ("relay", "job-1")
    assert span["status"] == {"status_code": "ERROR", "description": "KeyError: 'late'"}
