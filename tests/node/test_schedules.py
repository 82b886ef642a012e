import asyncio
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from cluster import App, Cron, Every, current_job
from cluster.core.errors import NotFound
from cluster.core.requests import QueueUpdate
from tests.node.world import simulated

PARIS = ZoneInfo("Europe/Paris")


def ticking(world, schedule, seconds=0, **options):
    app, ticks = App(), []

    @app.task(schedule=schedule, **options)
    async def tick() -> None:
        ticks.append((current_job().id, world.now()))
        await asyncio.sleep(seconds)

    return app, ticks


@simulated
async def test_one_job_a_tick_through_restarts_and_with_no_retention(world):
    app, ticks = ticking(world, Every(1), keep_success=0)
    nodes = [await world.start(app) for _ in range(3)]
    for turn in range(6):
        await asyncio.sleep(10.5 if turn == 0 else 10)
        await (world.kill if turn % 2 else world.stop)(nodes.pop(0))
        nodes.append(await world.start(app))
    assert len({id for id, _ in ticks}) == len(ticks) >= 59


@pytest.mark.parametrize(("catch_up", "runs"), [(True, 1), (False, 0)])
@simulated
async def test_after_downtime_only_the_latest_missed_tick_runs(world, catch_up, runs):
    app, ticks = ticking(world, Cron("0 * * * *", catch_up=catch_up))
    node = await world.start(app)
    await asyncio.sleep(60)
    await world.stop(node)
    await asyncio.sleep(5.5 * 3600)
    await world.start(app)
    await asyncio.sleep(5)
    assert [id for id, _ in ticks] == ["tick@2026-01-01T05:00:00Z"] * runs


@pytest.mark.parametrize(("overlap", "runs"), [(True, 10), (False, 4)])
@simulated
async def test_a_tick_overlaps_the_last_only_if_allowed(world, overlap, runs):
    app, ticks = ticking(world, Every(10, overlap=overlap), seconds=25)
    await world.start(app)
    await asyncio.sleep(105)
    assert len(ticks) == runs


@pytest.mark.parametrize("night", [datetime(2026, 3, 29, 0, 55), datetime(2026, 10, 25, 0, 55)])
@simulated
async def test_daylight_saving_neither_doubles_a_daily_job_nor_stops_a_minutely_one(world, night):
    world.loop.epoch = night.replace(tzinfo=PARIS).timestamp() + 30
    daily, days = ticking(world, Cron("30 2 * * *", timezone="Europe/Paris"), name="daily")
    minutely, minutes = ticking(world, Cron("* * * * *", timezone="Europe/Paris"), name="minutely")
    await world.start(daily, lease_ttl=600), await world.start(minutely, lease_ttl=600)
    await asyncio.sleep(4 * 3600)
    assert len(days) == 1
    assert len(minutes) == 240
    assert all(abs(after - before - 60) < 1 for (_, before), (_, after) in pairwise(minutes))


@simulated
async def test_an_old_node_never_reverts_a_newer_schedule_and_an_undeclared_one_stops(world):
    (old, _), (new, _) = ticking(world, Every(5)), ticking(world, Every(60))
    other, _ = ticking(world, None)
    await world.start(other)
    first = await world.start(old)
    await asyncio.sleep(1)
    newer = await world.start(new)
    await asyncio.sleep(1)
    await world.stop(first)
    restarted = await world.start(old)
    await asyncio.sleep(130)
    assert await world.counts() == {"succeeded": 2}
    await world.stop(newer)  # rolled back
    assert (await world.service.schedules())[0].rule == "every 5s"
    await world.stop(restarted)
    before = await world.counts()
    await asyncio.sleep(130)
    assert await world.counts() == before
    assert not (await world.service.schedules())[0].declared


@simulated
async def test_a_schedule_is_paused_resumed_and_triggered(world):
    app, ticks = ticking(world, Every(10))
    await world.start(app)
    assert (await world.service.pause_schedule("tick", True)).paused
    await asyncio.sleep(95)
    await world.wait(await world.service.trigger_schedule("tick"))
    await world.service.pause_schedule("tick", False)
    await asyncio.sleep(4)
    assert len(ticks) == 1
    await asyncio.sleep(2)
    assert len(ticks) == 2
    with pytest.raises(NotFound, match="did you mean 'tick'"):
        await world.service.pause_schedule("tock", True)


@simulated
async def test_ticks_stop_at_their_queues_cap_and_go_on_once_there_is_room(world):
    app, ticks = ticking(world, Every(1, overlap=True))
    await world.start(app)
    await world.service.update_queue("default", QueueUpdate(paused=True, max_backlog=3))
    await asyncio.sleep(10.5)
    assert (await world.counts())["waiting"] == 3
    await world.service.update_queue("default", QueueUpdate(paused=False))
    await asyncio.sleep(3)
    assert 6 <= len(ticks) <= 7
