"""Each operation, through gRPC to a real node."""

import asyncio
import pickle
from datetime import timedelta

import pytest

import cluster
from cluster import Call, Client, InvalidInput, JobCancelled, JobFailed, NotFound, Rate, Tls, WaitTimeout
from cluster.core.graph import CallSpec, Graph, Input, StepSpec
from tests.support.listeners import ADMIN, add, charge, later, pair, refuse, served_node
from tests.support.wait import until_async


async def test_a_result_has_its_tasks_type_and_a_job_has_plain_values(client):
    job = await client.enqueue(pair.bind("héllo"))
    assert await job.result() == await client.job(job.id, task=pair).result() == ("héllo", 5)
    assert await client.job(job.id).result(timeout=0) == ["héllo", 5]
    info = await job.info()
    assert (info.payload, info.result, info.progress) == ({"text": "héllo"}, ["héllo", 5], None)
    assert await client.wait(job.id) == info


async def test_a_second_enqueue_says_duplicate_or_replaced(client):
    calls = later("a"), later("a"), later("a", replace=True)
    jobs = [await client.enqueue(call) for call in calls]
    assert [(job.duplicate, job.replaced) for job in jobs] == [(False, False), (True, False), (False, True)]
    assert repr(jobs[1]) == "Job('a', queue='default', state='delayed', duplicate=True)"


async def test_each_way_of_having_no_result_has_its_error(client):
    with pytest.raises(JobFailed, match=r"'r' of 'refuse' failed at attempt 1: .*no such village") as failed:
        await (await client.enqueue(refuse.bind().options(id="r"))).result()
    assert pickle.loads(pickle.dumps(failed.value)).job.error.traceback
    job = await client.enqueue(later("a"))
    with pytest.raises(WaitTimeout, match=r"'a' did not finish within 0\.01 s"):
        await job.result(timeout=timedelta(milliseconds=10))
    with pytest.raises(TimeoutError, match="it is delayed"):
        await job.result(timeout=0)
    await job.cancel()
    with pytest.raises(JobCancelled):
        await job.result()
    with pytest.raises(cluster.WrongState, match="cancelled"):
        await job.cancel()
    await client.delete("a")
    with pytest.raises(NotFound):
        await job.result()
    with pytest.raises(cluster.UnknownTask, match="did you mean 'add'"):
        await client.enqueue(Call("ad"))


async def test_jobs_are_listed_and_repaired_one_by_one_or_by_filter(client):
    await client.enqueue_many(later(id) for id in "abc")
    first = await client.list_jobs(state="delayed", limit=2)
    second = await client.list_jobs(state="delayed", limit=2, page=first.next_page)
    assert sorted(job.id for job in first.jobs + second.jobs) == ["a", "b", "c"]
    assert "delayed" in [reason.code for reason in await client.why("a")]
    await client.run_now("a")
    assert await client.job("a").result() == 3
    [dry] = [step async for step in client.act_on_all("cancel", state="delayed", dry_run=True)]
    assert (dry.total, dry.changed, dry.sample[0].payload) == (2, 0, {"a": 1, "b": 2})
    assert [step async for step in client.act_on_all("cancel", state="delayed")][-1].changed == 2
    await client.retry("b", fresh=True)
    assert await client.job("b").result() == 3
    counts = await client.counts("default")
    assert {state: n for state, n in counts.items() if n} == {"succeeded": 2, "cancelled": 1}


async def test_queues_and_nodes_are_set_and_unset(client):
    assert (await client.pause("mail")).paused
    info = await client.update_queue("mail", limit=3, rate=Rate(5, per=2), max_backlog=9)
    assert (info.paused, info.limit, info.rate.per, info.max_backlog) == (True, 3, 2, 9)
    assert info in await client.queues()
    await client.update_queue("mail", limit=0, rate=0)
    info = await client.resume("mail")
    assert (info.paused, info.limit, info.rate, info.max_backlog) == (False, 0, None, 9)
    assert [node.draining for node in await client.drain("node-1")] == [True]
    await client.drain("node-1", draining=False)
    assert [node.draining for node in await client.nodes()] == [False]
    assert (await client.store_info()).quota > 0


async def test_breakers_and_schedules_are_seen_and_steered(client):
    await client.wait((await client.enqueue(charge.bind())).id)

    async def is_open():
        return [(gate.name, gate.state) for gate in await client.gates()] == [("psp", "open")]

    await until_async(is_open)
    assert await client.reset_breaker("psp") == 1
    [schedule] = await client.schedules()
    assert (await client.pause_schedule(schedule.name)).paused
    assert not (await client.resume_schedule(schedule.name)).paused
    assert await (await client.trigger_schedule(schedule.name)).result() == "tidied"


async def test_a_run_is_started_awaited_and_read(client):
    class Flow:
        decode_result = int

        def graph(self):
            first = StepSpec("first", CallSpec("add", '{"a":1,"b":2}'))
            second = StepSpec("second", CallSpec("add", '{"a":null,"b":4}', (Input(("a",), "first"),)))
            return Graph("sums", (first, second), returns="second")

    run = await client.start(Flow(), id="r")
    assert await run.result() == 7
    info = await client.get_run("r")
    assert (info.job.result, [step.state for step in info.steps]) == (7, ["succeeded"] * 2)


async def test_events_start_when_the_stream_is_entered(client):
    async with client.events(task="add") as events:
        job = await client.enqueue(add.bind(1, 2))
        seen = [await anext(events), await anext(events)]
    assert [(event.kind, event.id) for event in seen] == [("started", job.id), ("succeeded", job.id)]


async def test_large_payloads_and_results_travel_in_numbers(client):
    text = "é" * 450_000
    jobs = await client.enqueue_many(pair.bind(text) for _ in range(10))
    assert await asyncio.gather(*(job.result() for job in jobs)) == [(text, len(text))] * 10


async def test_closing_ends_what_waits_and_refuses_more(client):
    job = await client.enqueue(later("a"))
    async with client.events() as events:
        waits = asyncio.gather(job.result(), anext(events), return_exceptions=True)
        await client.nodes()
        await client.close()
        assert [str(error) for error in await waits] == ["the client is closed"] * 2
    with pytest.raises(cluster.ClusterError, match="closed"):
        await job.info()


async def test_the_environment_gives_the_address_and_the_token(monkeypatch):
    async with served_node(admin_token=ADMIN) as served:
        monkeypatch.setenv("JOBCLUSTER_ADDRESS", served.address)
        monkeypatch.setenv("JOBCLUSTER_TOKEN", ADMIN)
        async with Client() as client:
            assert await client.nodes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"address": "http://127.0.0.1:7070"}, "must be HOST:PORT"),
        ({"address": "127.0.0.1:0"}, "both a host and a port"),
        ({"address": []}, "needs the address of a node"),
        ({"timeout": "5s"}, "number of seconds"),
        ({"token": "two words"}, "without spaces"),
        ({"tls": True}, "must be a Tls"),
        ({"tls": Tls(cert=__file__)}, "both a certificate and its key"),
        ({"tls": Tls(ca=__file__)}, "holds no PEM certificate"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_client_is_made(options, words):
    with pytest.raises(InvalidInput, match=words):
        Client(**options)
