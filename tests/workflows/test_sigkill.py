"""Real nodes on a real etcd. The run is started on the node that is killed, so that one folds it."""

import pytest

from cluster import BlockingClient, JobFailed, Workflow
from tests.support.nodes import Nodes
from tests.support.wait import until
from tests.workflows.victim import act, double, join, undo


def test_sigkill_in_a_rollback_and_in_a_wide_map_changes_no_outcome(etcd, tmp_path):
    saga_dir, map_dir = tmp_path / "saga", tmp_path / "map"
    holds = [saga_dir / "hold undo pay", map_dir / "hold item"]
    for hold in holds:
        hold.parent.mkdir()
        hold.touch()
    saga, after = Workflow("saga"), []
    for name in ("reserve", "pay", "ship"):
        after = [saga.step(act.bind(str(saga_dir), name), name=name, after=after, undo=undo)]
    wide = Workflow("wide")
    doubles = wide.map(double, over=range(10_000), args={"folder": str(map_dir)})
    wide = wide.returns(wide.step(join.bind(str(map_dir), doubles.result)))

    with Nodes(etcd.endpoint, "tests.workflows.victim:app", tmp_path, lease_ttl="5s", processes=1) as nodes:
        doomed = nodes.start()
        with BlockingClient(doomed.address) as client:
            client.start(saga, id="saga")
            until(lambda: list(saga_dir.glob("held on *")))
            client.start(wide, id="wide")
            until(lambda: list(map_dir.glob("held on *")), timeout=60, every=0.002)
            doomed.kill()
        with BlockingClient(nodes.start().address) as client:
            assert client.get_run("saga").phase == "undoing"
            assert client.get_run("wide").steps[0].state == "running"
            for hold in holds:
                hold.unlink()
            with pytest.raises(JobFailed, match="step 'ship' failed"):
                client.job("saga").result(timeout=60)
            assert client.job("wide").result(timeout=90) is True
            assert [step.state for step in client.get_run("saga").steps] == ["undone", "undone", "failed"]
            counts = client.counts("default")

    diary = (saga_dir / "diary").read_text().splitlines()
    assert diary == ["reserve", "pay", "ship", "undo pay", "undo pay", "undo reserve"]
    assert (map_dir / "diary").read_text().splitlines() == ["item", "item", "join"]
    assert (counts["succeeded"], counts["failed"]) == (10_000 + 1 + 4, 1)
