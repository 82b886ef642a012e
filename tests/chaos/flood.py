"""Floods an etcd with a 64 MB quota. `make flood` runs these: eviction waits a minute, so they are slow."""

import asyncio
import json
import time

import pytest

from cluster import Client, ClusterFull
from tests.chaos.app import bulky
from tests.support.etcd import Etcd
from tests.support.wait import until_async

QUOTA = 64 * 2**20


async def flood(client, call, batch):
    """Goes on knocking for a while after the first refusal."""
    accepted, refusals = 0, []
    while len(refusals) < 20:
        verdicts = await client.enqueue_many([call] * batch, return_errors=True)
        errors = [verdict for verdict in verdicts if isinstance(verdict, Exception)]
        accepted += batch - len(errors)
        if errors:
            assert all(isinstance(error, ClusterFull) for error in errors), errors[0]
            refusals.append(str(errors[0]))
            await asyncio.sleep(0.1)
    return accepted, refusals


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("payload", "result", "batch", "paused"),
    [
        pytest.param(10, 10, 500, False, id="small jobs"),
        pytest.param(10, 10, 500, True, id="small jobs into a paused queue"),
        pytest.param(900_000, 10, 4, False, id="large payloads"),
        pytest.param(300_000, 900_000, 4, True, id="large results of a full backlog"),
    ],
)
async def test_a_flood_is_refused_and_what_was_accepted_finishes(
    tmp_path, nodes_on, payload, result, batch, paused
):
    call, began = bulky.bind("p" * payload, result), time.monotonic()
    with Etcd(tmp_path / "etcd", quota=QUOTA) as etcd, nodes_on(etcd) as nodes:
        first, second = nodes.start_many(2)
        async with Client(first.address) as one, Client(second.address) as other:
            if paused:
                await one.pause("default")
            floods = await asyncio.gather(*(flood(client, call, batch) for client in (one, other) * 2))
            accepted = sum(count for count, _ in floods)
            assert all("etcd is too full for new jobs" in text for _, texts in floods for text in texts)
            await one.resume("default")

            async def all_have_finished():
                assert not etcd.ctl("alarm", "list")
                counts = await one.counts("default")
                assert not counts["failed"]
                return not counts["waiting"] + counts["running"]

            async def is_accepted():
                [verdict] = await other.enqueue_many([call], return_errors=True)
                return not isinstance(verdict, ClusterFull) and verdict

            await until_async(all_have_finished, 600, every=1)
            await (await until_async(is_accepted, 200, every=1)).result(timeout=200)
            # Old successes have been evicted by now, so the nodes' own counters must account for them.
            evicted = sum(node.metric("jobcluster_evicted_total") for node in nodes.all)
            await until_async(lambda: _adds_up(one, nodes, accepted + 1), 30, every=1)
        assert not etcd.ctl("alarm", "list")
        size = json.loads(etcd.ctl("endpoint", "status", "-w", "json"))[0]["Status"]["dbSize"]
        print(
            f"\n{accepted:,} accepted, {evicted:,.0f} evicted; etcd's file reached {size / QUOTA:.0%} of its "
            f"quota; {time.monotonic() - began:.0f} s"
        )


async def _adds_up(client, nodes, accepted):
    evicted = sum(node.metric("jobcluster_evicted_total") for node in nodes.all)
    return (await client.counts("default"))["succeeded"] + evicted == accepted
