"""The examples, in the test kit."""

from itertools import pairwise

import pytest

from cluster import JobFailed
from cluster.testing import TestCluster
from examples.workflows import flaky_call, order_saga, split_and_merge, timeout_fallback


def run_to_its_end(cluster, flow):
    run = cluster.blocking_client.start(flow)
    cluster.run_until_done()
    return run


def printed(capsys):
    """What tasks printed, without the node's log."""
    return [line for line in capsys.readouterr().out.splitlines() if not line[:4].isdigit()]


def test_when_shipping_fails_the_refund_comes_before_the_release(capsys):
    with TestCluster(order_saga.app) as cluster:
        order = order_saga.Order(number=7, cents=1999, country="Atlantis")
        run = run_to_its_end(cluster, order_saga.checkout(order))
        with pytest.raises(JobFailed, match=r"step 'ship' failed: .*Atlantis"):
            run.result()
        assert printed(capsys) == [
            "reserved stock for order 7",
            "charged 1999 cents for stock-7",
            "refunded payment-7",
            "released the stock of order 7",
            f"told support about {run.id}: {run.info().error.reason}",
        ]
        order = order_saga.Order(number=8, cents=1, country="Norway")
        assert run_to_its_end(cluster, order_saga.checkout(order)).result() == "parcel-8"


def test_ten_chunks_run_five_at_a_time_across_three_nodes_and_are_merged():
    with TestCluster(split_and_merge.app, nodes=3, concurrency=2) as cluster:
        summary = run_to_its_end(cluster, split_and_merge.summation(1000)).result()
        chunks = cluster.jobs("add_up")
    assert (summary.total, len(summary.nodes), len(set(summary.nodes))) == (500_500, 10, 3)
    assert max(sum(job.started <= one.started < job.finished for job in chunks) for one in chunks) == 5


def test_a_long_step_times_out_into_its_fallback(capsys):
    with TestCluster(timeout_fallback.app) as cluster:
        run = run_to_its_end(cluster, timeout_fallback.newsletter("reader"))
        assert run.result() == "Dear reader, try our tea and biscuits."
    assert printed(capsys) == ["personal_picks timed out after 2s, so reader gets the best sellers"]


def test_a_flaky_call_gets_five_attempts_with_doubling_waits_and_reports_each_retry(capsys):
    with TestCluster(flaky_call.app) as cluster:
        assert run_to_its_end(cluster, flaky_call.conversion(100, outages=4)).result() == 125
        [job] = cluster.jobs("fetch_rate")
        waits = [later.started - earlier.ended for earlier, later in pairwise(job.history)]
        assert waits == pytest.approx([1.05, 2.1, 4.2, 8.4], rel=0.06)
        assert [line[:9] for line in printed(capsys)] == [f"attempt {number}" for number in (1, 2, 3, 4)]
        with pytest.raises(JobFailed, match="no CHF rate"):
            run_to_its_end(cluster, flaky_call.conversion(100, outages=5)).result()


def test_the_kit_runs_a_workflow_one_step_at_a_time():
    with TestCluster(order_saga.app) as cluster:
        cluster.blocking_client.start(
            order_saga.checkout(order_saga.Order(number=1, cents=1, country="Peru"))
        )
        assert [cluster.run_one().step for _ in range(3)] == ["reserve", "pay", "ship"]
