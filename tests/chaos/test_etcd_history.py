"""Nodes that stay up while etcd restarts, compacts, or goes back to a snapshot."""

import json

import pytest

from cluster import BlockingClient, NotFound
from tests.chaos.app import work
from tests.support.etcd import Etcd
from tests.support.wait import until

RELOAD = "loading the jobs again"


@pytest.fixture
def pair(tmp_path, nodes_on):
    with Etcd(tmp_path / "etcd") as etcd, nodes_on(etcd) as nodes:
        first, second = nodes.start_many(2, lease_ttl="5s")
        with BlockingClient(first.address) as one, BlockingClient(second.address) as other:
            yield etcd, (first, second), (one, other)


def run_some(client, count=40):
    for job in client.enqueue_many(work.bind() for _ in range(count)):
        job.result(timeout=60)


def attempts(node):
    return node.metric("jobcluster_attempts_total", outcome="succeeded")


def both_work(nodes, client):
    before = [attempts(node) for node in nodes]
    until(lambda: run_some(client) or all(attempts(n) > b for n, b in zip(nodes, before, strict=True)), 60)


def test_work_resumes_after_a_restart_and_after_a_compaction_that_a_node_slept_through(pair):
    etcd, nodes, (one, other) = pair
    across = one.enqueue(work.bind(1))
    etcd.restart()
    across.result(timeout=60)
    both_work(nodes, other)

    nodes[1].freeze()
    etcd.restart()  # or the frozen node's watch would still be fed
    run_some(one)
    waiting = one.enqueue(work.bind().options(queue="later", delay=3600))
    etcd.ctl("put", "elsewhere", "x")
    etcd.ctl("compact", json.loads(etcd.ctl("put", "elsewhere", "x", "-w", "json"))["header"]["revision"])
    nodes[1].thaw()
    nodes[1].wait_for_log(RELOAD)
    assert other.counts("later")["delayed"] == 1
    other.run_now(waiting.id)
    waiting.result(timeout=60)
    both_work(nodes, other)


def test_nodes_notice_a_restored_snapshot_and_go_on_from_it(pair):
    etcd, nodes, clients = pair
    one = clients[0]
    run_some(one, 10)
    one.pause("default")
    saved = one.enqueue_many(work.bind() for _ in range(20))
    snapshot = etcd.snapshot()
    one.resume("default")
    for job in saved:
        job.result(timeout=60)
    unsaved = one.enqueue(work.bind(3600))
    until(lambda: unsaved.info().state == "running")

    etcd.restore(snapshot)
    etcd.start()
    for node in nodes:
        node.wait_for_log(RELOAD)
    for client in clients:
        counts = {state: count for state, count in client.counts("default").items() if count}
        assert counts == {"succeeded": 10, "waiting": 20}
    with pytest.raises(NotFound):
        unsaved.info()
    until(
        lambda: not any(node.metric("jobcluster_slots_used") for node in nodes), what="the lost job to stop"
    )
    one.resume("default")
    assert {client.wait(job.id, timeout=60).state for job in saved for client in clients} == {"succeeded"}
    both_work(nodes, one)
