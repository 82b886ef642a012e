import pytest

from tests.support.nodes import Nodes


@pytest.fixture
def nodes_on(tmp_path):
    (tmp_path / "logs").mkdir()
    options = {"processes": 1, "env": {"CHAOS_LOGS": tmp_path / "logs"}}
    return lambda etcd: Nodes(etcd.endpoint, "tests.chaos.app:app", tmp_path, **options)
