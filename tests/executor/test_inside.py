"""What a task can do while it runs, and the code that runs around it."""

import asyncio
import threading
from datetime import date

import pytest

from cluster import App, Call, ClusterFull, Retry, StartupError, current_job
from cluster.core.frames import Answer, Done, Exit, Progress
from cluster.core.policy import Fallback, Options
from cluster.core.records import Cause, Failure
from cluster.core.requests import Enqueued
from cluster.executor.local import LocalLauncher
from tests.executor.driver import Driver


async def test_a_task_knows_its_job(app, launch):
    @app.task
    async def who() -> list:
        job = current_job()
        return [job.id, job.queue, job.task, job.attempt, job.node, job.fencing_token]

    assert (await (await launch()).run("who", attempt=3)).result == '["job-1","q","who",3,"n1",42]'


async def test_the_idempotency_key_holds_across_attempts_but_not_across_jobs_or_steps(app, launch):
    app.task(lambda step="": current_job().idempotency_key(step), name="key")
    driver = await launch()
    first, retried = [(await driver.run("key", token="a", attempt=n)).result for n in (1, 2)]
    others = [await driver.run("key", token="b"), await driver.run("key", '{"step":"x"}', token="a")]
    assert first == retried
    assert len({first, *(done.result for done in others)}) == 3


@pytest.mark.parametrize("task", ["with_await", "with_blocking"])
async def test_a_checkpoint_is_recorded_once_and_comes_back_typed(app, launch, task):
    calls = []

    def book(day: int) -> date:
        calls.append(day)
        return date(2026, 1, day)

    @app.task
    async def with_await() -> int:
        return (await current_job().checkpoint("book", book, 5)).day

    @app.task
    def with_blocking() -> int:
        return current_job().checkpoint_blocking("book", book, 5).day

    driver = await launch()
    driver.start(task)
    asked = await driver.next()
    assert (asked.name, asked.value) == ("book", '"2026-01-05"')
    driver.send(Answer(asked.ask))
    assert (await driver.done()).result == "5"
    assert (await driver.run(task, checkpoints={"book": '"2026-01-09"'})).result == "9"
    assert calls == [5]


async def test_a_checkpoint_that_cannot_be_recorded_is_not_repeated(app, launch):
    @app.task
    async def odd():
        await current_job().checkpoint("make", lambda: object())

    done = await (await launch()).run("odd")
    assert done.kind == "unrecoverable"
    assert "checkpoint 'make'" in done.error.reason


async def test_a_blocking_form_is_refused_on_the_loop(app, launch):
    @app.task
    async def wrong():
        current_job().enqueue_blocking(Call("other"))

    assert "use `await job.enqueue(...)`" in (await (await launch()).run("wrong")).error.reason


async def test_an_enqueue_gives_the_nodes_answer_or_its_error(app, launch):
    @app.task
    def fan_out() -> str:
        with pytest.raises(ClusterFull, match="no room"):
            current_job().enqueue_blocking(Call("other"))
        return asyncio.run(current_job().enqueue(Call("other"))).id

    driver = await launch()
    driver.start("fan_out", trace="the trace")
    driver.send(Answer((await driver.next()).ask, "ClusterFull", "no room"))
    asked = await driver.next()
    driver.send(Answer(asked.ask, enqueued=Enqueued("q", "child", "waiting")))
    assert (asked.job.task, asked.job.trace) == ("other", "the trace")
    assert (await driver.done()).result == '"child"'


async def test_progress_is_coalesced_and_the_last_value_arrives(app, launch):
    @app.task
    async def count():
        for n in range(1000):
            current_job().progress({"n": n})
            await asyncio.sleep(0)

    driver = await launch()
    driver.start("count")
    frames = []
    while not isinstance(frame := await driver.next(), Done):
        frames.append(frame)
    assert len(frames) < 500
    assert frames[-1] == Progress(driver.ref, '{"n":999}')


@pytest.mark.parametrize(
    ("stop", "fields", "called"),
    [
        (None, {}, [("KeyError", 1)]),
        (None, {"errors": 1}, []),
        (None, {"options": Options(retry=Retry(never=KeyError).policy())}, []),
        ("timeout", {}, [("TimeoutError", 1)]),
        ("timeout", {"options": Options(fallback=Fallback("other"))}, []),
        ("cancelled", {}, []),
    ],
)
async def test_on_retry_runs_only_when_another_attempt_follows(app, launch, stop, fields, called):
    calls = []

    async def hook(error, attempt):
        calls.append((type(error).__name__, attempt))
        raise RuntimeError("a broken hook changes nothing")

    @app.task(retry=Retry(2), on_retry=hook)
    async def flaky():
        current_job().progress(0)
        if stop:
            await asyncio.Event().wait()
        raise KeyError

    driver = await launch()
    driver.start("flaky", **fields)
    await driver.next()
    done = await (driver.stop(stop) if stop else driver.done())
    assert calls == called
    assert done.error.type == ("Stopped" if stop else "KeyError")


@pytest.mark.parametrize(("text", "day"), [("2026-01-05", date(2026, 1, 5)), ("soon", "soon")])
async def test_on_failure_gets_the_failed_job(app, launch, text, day):
    seen = []

    @app.task(on_failure=seen.append)
    async def book(day: date): ...

    cause = Cause("booking-7", "book", 4, Failure("full"))
    done = await (await launch()).run("book:on_failure", f'{{"day":"{text}"}}', cause=cause)
    (failed,) = seen
    assert done.kind == "succeeded"
    assert (failed.id, failed.task, failed.attempt, failed.error.reason) == ("booking-7", "book", 4, "full")
    assert failed.arguments == {"day": day}


async def test_middleware_surrounds_the_attempt_and_sees_its_error(app, launch):
    seen = []

    @app.middleware
    async def outer(job):
        seen.append(job.task)
        try:
            yield
        except KeyError:
            seen.append("outer saw it")
            raise

    @app.middleware
    def inner(job):
        seen.append(threading.get_ident())
        yield

    @app.task
    def fail():
        seen.append(threading.get_ident())
        raise KeyError

    assert (await (await launch()).run("fail")).error.type == "KeyError"
    assert seen == ["fail", seen[2], seen[1], "outer saw it"]


@pytest.mark.parametrize("plain", [False, True])
async def test_the_lifespan_gives_state_and_ends_on_exit(plain):
    seen = []

    def lifespan():
        yield "pool"
        seen.append("closed")

    async def async_lifespan(app):
        yield "pool"
        seen.append("closed")

    app = App(lifespan=lifespan if plain else async_lifespan)
    app.task(lambda: [app.state, current_job().state], name="look")
    driver = await Driver.launch(LocalLauncher(app))
    assert (await driver.run("look")).result == '["pool","pool"]'
    with app.use_state("fake"):
        assert (await driver.run("look")).result == '["fake","fake"]'
    driver.send(Exit())
    assert (await driver.exit, seen) == ("exited with status 0", ["closed"])


async def test_a_lifespan_that_raises_is_a_startup_error():
    async def lifespan():
        raise ConnectionError("no database")
        yield

    with pytest.raises(
        StartupError, match=r"(?s)lifespan raised ConnectionError: no database\n.*test_inside"
    ):
        await Driver.launch(LocalLauncher(App(lifespan=lifespan)))
