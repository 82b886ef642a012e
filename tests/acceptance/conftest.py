import json

import pytest

from tests.support.nodes import Nodes

TTL = 3


class Cluster(Nodes):
    """Real nodes that run `app.py`, and the records that its tasks keep."""

    ttl = TTL

    def __init__(self, etcd, folder):
        (folder / "log").touch()
        options = {"lease_ttl": f"{TTL}s", "processes": 1, "env": {"RECORDS": folder}}
        super().__init__(etcd.endpoint, "tests.acceptance.app:app", folder, **options)

    def records(self, event, **fields):
        lines = (self.folder / "log").read_text().split("\n")[:-1]
        wanted = (fields | {"event": event}).items()
        return [record for record in map(json.loads, lines) if wanted <= record.items()]

    def named(self, name):
        return next(node for node in self.all if node.name == name)


@pytest.fixture
def cluster_on(tmp_path):
    return lambda etcd: Cluster(etcd, tmp_path)


@pytest.fixture
def nodes(cluster_on, etcd):
    with cluster_on(etcd) as cluster:
        yield cluster
        assert cluster.records("overlap") == []
