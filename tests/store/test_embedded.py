import os
import signal
import socket
import subprocess
import sys

import pytest

from cluster import conda
from cluster.core.errors import StartupError
from cluster.embedded import run_etcd
from cluster.store.etcd import EtcdStore
from tests.store.helpers import put, values
from tests.support.etcd import etcd_binary
from tests.support.wait import until

PARENT = """
import asyncio, signal, sys
from cluster.embedded import run_etcd

async def main():
    async with run_etcd(sys.argv[1]) as address:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: print("stopping", flush=True))
        print(address, flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def etcd_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(etcd_binary().parent), prepend=os.pathsep)


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


async def test_data_survives_a_restart_and_etcd_stops_on_exit(tmp_path, closing, monkeypatch):
    monkeypatch.setenv("ETCD_DATA_DIR", str(tmp_path / "meant for another etcd"))
    async with run_etcd(tmp_path / "my data") as address:
        await put(closing(EtcdStore(address)), "a")
    assert not listens(address)
    async with run_etcd(tmp_path / "my data") as address:
        assert await values(closing(EtcdStore(address)), "a") == [b"v"]


async def test_a_folder_that_cannot_be_used_is_refused_with_the_cause(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "etcd").touch()
    causes = {"busy": "in use by another jobcluster", "file": "cannot use", "broken": "etcd did not start"}
    async with run_etcd(tmp_path / "busy"):
        for name, cause in causes.items():
            with pytest.raises(StartupError, match=cause):
                async with run_etcd(tmp_path / name):
                    pass


async def test_etcd_outlasts_ctrl_c_but_not_its_parent(tmp_path, closing):
    command = [sys.executable, "-c", PARENT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as parent:
        try:
            address = parent.stdout.readline().strip()
            os.killpg(parent.pid, signal.SIGINT)
            assert parent.stdout.readline() == "stopping\n"
            await put(closing(EtcdStore(address)), "a")
        finally:
            parent.kill()
    until(lambda: not listens(address))
    async with run_etcd(tmp_path) as address:
        assert await values(closing(EtcdStore(address)), "a") == [b"v"]


FAKE_RATTLER = """
import os, pathlib

class VirtualPackage:
    detect = list

async def solve(channels, specs, **options):
    assert channels == ["conda-forge"]
    if specs == ["missing"]:
        raise RuntimeError("no candidates\\n were found")

async def install(records, prefix, **options):
    (prefix / "bin").mkdir(parents=True)
    if os.environ.get("INTERRUPT"):
        os._exit(1)
    (prefix / "bin" / "tool").touch()
"""


@pytest.fixture
def fake_channel(tmp_path, monkeypatch):
    (tmp_path / "rattler.py").write_text(FAKE_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_an_interrupted_fetch_is_redone_once_however_many_ask(fake_channel, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPT", "1")
        with pytest.raises(StartupError, match="interrupted"):
            conda.fetch("tool")
    command = [sys.executable, "-c", "from cluster.conda import fetch; fetch('tool')"]
    askers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    assert "".join(asker.communicate()[1] for asker in askers).count("Fetching tool") == 1
    assert [asker.returncode for asker in askers] == [0, 0, 0]
    assert conda.fetch("tool").exists()


def test_a_failed_fetch_is_one_line_with_the_remedy(fake_channel):
    with pytest.raises(StartupError, match=r"\(no candidates were found\); put missing on PATH"):
        conda.fetch("missing")
    with pytest.raises(StartupError, match="no program named other"):
        conda.fetch("other", "tool")
