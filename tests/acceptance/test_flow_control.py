"""Gates, ordering and schedules on three real nodes, judged from the tasks' own records."""

import time

from cluster import BlockingClient
from tests.acceptance.app import charge, limited, ordered, rated
from tests.support.wait import until


def test_a_limit_of_two_is_never_exceeded_and_a_killed_holder_frees_its_place(nodes):
    nodes.start_many(3)
    with BlockingClient(nodes.addresses) as client:
        client.enqueue_many([limited.bind(600)] * 2)
        until(lambda: len(nodes.records("start")) == 2)
        jobs = client.enqueue_many([limited.bind(0.01)] * 100)
        assert [reason.code for reason in client.why(jobs[0].id)] == ["limit"]
        assert len(nodes.records("start")) == 2
        nodes.named(nodes.records("start")[0]["node"]).kill()
        for job in jobs:
            job.result(timeout=60)


def test_a_rate_of_fifty_a_second_is_met_to_within_a_tenth(nodes):
    nodes.start_many(3)
    with BlockingClient(nodes.addresses) as client:
        for job in client.enqueue_many([rated.bind()] * 300):
            job.result(timeout=60)
    times = sorted(record["time"] for record in nodes.records("start"))
    assert max(sum(start <= time < start + 2 for time in times) for start in times) <= 110
    assert 45 <= len(times) / (times[-1] - times[0]) <= 55


def test_order_per_key_holds_across_a_kill(nodes):
    nodes.start_many(3)
    with BlockingClient(nodes.addresses) as client:
        jobs = client.enqueue_many(ordered.bind(n % 20, n) for n in range(800))
        until(lambda: len(nodes.records("end")) > 200)
        nodes.all[1].kill()
        for job in jobs:
            job.result(timeout=60)
    for account in range(20):
        starts = [record["n"] for record in nodes.records("start", account=account)]
        assert starts == sorted(starts)
        assert set(starts) == set(range(account, 800, 20))


def test_a_tripped_breaker_stops_all_nodes_and_outlives_its_prober(nodes):
    def set_provider(state):
        (nodes.folder / "next").write_text(state)
        (nodes.folder / "next").replace(nodes.folder / "provider")

    set_provider("down")
    nodes.start_many(3, concurrency=2)
    with BlockingClient(nodes.addresses) as client:
        jobs = client.enqueue_many([charge.bind()] * 60)
        gate = until(lambda: next((gate for gate in client.gates() if gate.state == "open"), None))
        until(lambda: client.counts("default")["running"] == 0)
        quiet_from = time.time()
        set_provider("hangs")
        [probe] = until(lambda: nodes.records("start", provider="hangs"))
        assert probe["time"] >= gate.until
        set_provider("up")
        killed = time.time()
        nodes.named(probe["node"]).kill()
        for job in jobs:
            job.result(timeout=60)
    later = sorted(record["time"] for record in nodes.records("start") if record["time"] > quiet_from)
    assert later[0] == probe["time"]
    assert later[1] > killed + nodes.ttl / 2  # the second probe waits for the first one's lease
    assert later[2] - later[1] >= 0.05  # and runs alone


def test_a_schedule_of_every_second_has_no_doubled_tick_through_restarts(nodes):
    for turn, node in enumerate(nodes.start_many(3, "tests.acceptance.app:ticking")):
        until(lambda: len(nodes.records("start")) >= 2 * turn + 2)  # noqa: B023
        if turn % 2:
            node.stop()
        node.restart()
    until(lambda: len(nodes.records("start")) >= 9)
    # A kill may cut an attempt short, and then the same job has a second attempt.
    ticks = [record["id"] for record in nodes.records("start", attempt=1)]
    assert len(ticks) == len(set(ticks))
