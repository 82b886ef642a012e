import json
import os
import uuid
from typing import NamedTuple

import pytest

from cluster.cli import main
from tests.support.nodes import Nodes


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """`jobcluster`, in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        return Outcome(main(list(map(str, words))), *self._capsys.readouterr())

    def ok(self, *words):
        outcome = self(*words)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, *words):
        return json.loads(self.ok(*words, "--json"))

    def error(self, *words, status=2):
        """The one line that it fails with."""
        outcome = self(*words)
        assert (outcome.status, outcome.out) == (status, ""), outcome
        [line] = outcome.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def offline(capsys, monkeypatch):
    for name in list(os.environ):
        if name.startswith("JOBCLUSTER_") and name != "JOBCLUSTER_TEST_ETCD":
            monkeypatch.delenv(name)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return Command(capsys)


@pytest.fixture(scope="session")
def shared_node(etcd, tmp_path_factory):
    with Nodes(etcd.endpoint, "tests.cli.app:app", tmp_path_factory.mktemp("cli"), processes=1) as nodes:
        yield nodes.start()


@pytest.fixture
def cli(offline, shared_node, monkeypatch):
    monkeypatch.setenv("JOBCLUSTER_ADDRESS", shared_node.address)
    return offline


@pytest.fixture
def queue(cli, monkeypatch):
    """A queue of this test's own, which `enqueue` uses unless it is told another."""
    name = f"q-{uuid.uuid4().hex[:8]}"
    monkeypatch.setenv("JOBCLUSTER_ENQUEUE_QUEUE", name)
    return name
