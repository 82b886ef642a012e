"""Repairing and steering, against a real node."""

import json
import re

from tests.cli.terminal import on_terminal
from tests.support.wait import until


def counts(cli, queue):
    [info] = cli.json("counts", queue)
    return info


def test_failed_jobs_are_retried_by_id_and_by_filter(cli, queue, tmp_path):
    file = tmp_path / "config"
    for id in "abc":
        cli.ok("enqueue", "need", json.dumps({"file": str(file)}), "--id", id)
    until(lambda: counts(cli, queue)["failed"] == 3)
    file.write_text("mended")

    assert "Would retry 3 jobs." in cli.ok("retry", "--queue", queue, "--dry-run")
    assert "Would retry a" in cli.ok("retry", "a", "--queue", queue, "--dry-run")
    assert counts(cli, queue)["failed"] == 3

    cli.ok("retry", "a", "--queue", queue, "--fresh")
    assert len(cli.json("wait", "a", "--queue", queue)["history"]) == 1
    assert "Retried 2 jobs." in cli.ok("retry", "--queue", queue, "--task=need")
    assert len(cli.json("wait", "b", "--queue", queue)["history"]) == 3
    for extra in ([], ["--dry-run"]):
        assert "succeeded" in cli.error("retry", "a", "--queue", queue, *extra, status=1)


def test_one_wrong_id_does_not_stop_the_others(cli, queue):
    cli.ok("enqueue", "add", '{"a": 1}', "--id=later", "--delay=1h")
    status, out, err = cli("run-now", "missing", "later", "--queue", queue)
    assert (status, "missing" in err, "Brought forward later" in out) == (1, True, True)
    assert cli.ok("wait", "later", "--queue", queue) == "1\n"


def test_a_running_job_is_cancelled_and_then_deleted(cli, queue):
    cli.ok("enqueue", "hold", "--id=stuck")
    until(lambda: counts(cli, queue)["running"])
    cli.ok("cancel", "stuck", "--queue", queue)
    assert "was cancelled" in cli.error("wait", "stuck", "--queue", queue, status=1)
    cli.ok("delete", "stuck", "--queue", queue)
    cli.error("show", "stuck", "--queue", queue, status=1)


def test_destroying_by_filter_needs_a_yes(cli, queue, shared_node):
    for _ in range(2):
        cli.ok("enqueue", "echo", "--delay=1h")
    for verb in ("cancel", "delete"):
        assert f"would {verb} 2 jobs: add --yes" in cli.error(verb, "--queue", queue)
    words = ("delete", "--queue", queue, "--address", shared_node.address)
    status, screen = on_terminal(*words, typed="\n")
    assert (status, "Delete 2 jobs? [y/N]" in screen, counts(cli, queue)["delayed"]) == (1, True, 2)
    status, screen = on_terminal(*words, typed="y\n")
    assert (status, "2 of 2" in screen, counts(cli, queue)["delayed"]) == (0, True, 0)


def test_a_paused_queue_holds_its_jobs_and_everything_says_so(cli, queue):
    assert "No job or task uses" in cli("pause", queue).err
    cli.ok("enqueue", "echo", "--id=held")
    assert [reason["code"] for reason in cli.json("why", queue)] == ["paused"]
    for words in (["status"], ["show", "held", "--queue", queue]):
        assert re.search(f"{queue}'? is paused", cli.ok(*words))
    cli.ok("resume", queue)
    assert cli.ok("wait", "held", "--queue", queue) == "null\n"


def test_limits_are_set_and_removed_one_by_one(cli, queue, monkeypatch):
    monkeypatch.setenv("JOBCLUSTER_CONCURRENCY", "99")  # a node's, in the same pod
    assert "100 per 1m (burst 5), backlog up to 1." in cli.ok(
        "limit", queue, "--rate=100/m", "--burst=5", "--max-backlog=1"
    )
    assert counts(cli, queue)["limit"] == 0
    cli.ok("enqueue", "echo", "--delay=1h")
    assert queue in cli.error("enqueue", "echo", status=1)
    info = cli.json("limit", queue, "--concurrency=2", "--rate=0")
    assert (info["limit"], info["rate"], info["max_backlog"]) == (2, None, 1)
    assert "no limits" in cli.ok("limit", queue, "--concurrency=0", "--max-backlog=0")


def test_an_open_breaker_is_listed_and_reset(cli, queue):
    assert cli("enqueue", "charge", '{"tenant": "t", "works": false}', "--wait").status == 1
    until(lambda: re.search(r"psp +breaker +open", cli.ok("gates")))
    cli.ok("enqueue", "charge", '{"tenant": "t"}', "--id=next")
    assert "The breaker psp is open" in cli.ok("status")
    assert "Closed the breaker psp" in cli.ok("breaker", "reset", "psp")
    cli.ok("wait", "next", "--queue", queue)
    assert cli.json("breaker", "reset", "psp")["closed"] == 0


def test_a_schedule_is_listed_paused_resumed_and_triggered(cli):
    until(lambda: re.search(r"yearly +active +0 9 1 1 \*", cli.ok("schedules")))
    cli.ok("schedules", "pause", "yearly")
    assert cli.json("schedules", "list")[0]["paused"]
    assert "The next tick is at" in cli.ok("schedules", "resume", "yearly")
    assert cli.ok("wait", cli.json("schedules", "trigger", "yearly")["id"]) == '"reported"\n'
    assert "did you mean 'yearly'" in cli.error("schedules", "pause", "yealy", status=1)


def test_a_drained_node_finishes_its_jobs_and_takes_no_more(cli, queue, tmp_path):
    cli.ok("enqueue", "hold", json.dumps({"until": str(tmp_path / "go")}))
    until(lambda: counts(cli, queue)["running"])
    try:
        assert "still runs 1 job" in cli.error("drain", "node-1", "--wait", "--max-wait=10ms", status=124)
        assert re.search(r"node-1 +draining +1 ", cli.ok("nodes"))
        cli.ok("enqueue", "echo", "--id=after")
        (tmp_path / "go").touch()
        assert "is drained" in cli.ok("drain", "node-1", "--wait")
        assert (counts(cli, queue)["succeeded"], counts(cli, queue)["waiting"]) == (1, 1)
    finally:
        cli.ok("drain", "node-1", "--undo")
    cli.ok("wait", "after", "--queue", queue)
