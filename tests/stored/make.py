"""Writes a snapshot of every kind of record: `python -m tests.stored.make`.

Run it once for each new format version, and never replace an older version's snapshot.
"""

import gzip
import tempfile
import time
from pathlib import Path

from cluster import BlockingClient
from cluster.core.records import FORMAT
from tests.stored import app
from tests.support.etcd import Etcd
from tests.support.nodes import Nodes
from tests.support.wait import until


def fill(client):
    def enqueue(call, id, **options):
        return client.enqueue(call.options(id=id, **options))

    client.pause("paused")
    client.pause_schedule("yearly")
    enqueue(app.echo.bind("small"), "small").result()
    enqueue(app.echo.bind("large" * 1000), "large").result()
    client.wait(enqueue(app.broken.bind(), "failed").id)
    client.wait(enqueue(app.charge.bind(), "tripped").id)
    client.cancel(enqueue(app.echo.bind(""), "cancelled", delay=60).id)
    enqueue(app.echo.bind("ü/%"), "delayed ü/%", delay=3600)
    enqueue(app.stuck.bind("acme"), "running")
    enqueue(app.stuck.bind("acme"), "held")
    for n in (3, 1, 2):
        enqueue(app.post.bind("a", n), f"post-{n}", queue="paused")
    client.start(app.halted_run(), id="to-finish")
    until(lambda: client.counts("default")["running"] == 3)
    client.start(app.halted_run(), id="to-cancel")
    until(lambda: client.counts("default")["waiting"] == 5 and client.get("running").progress)
    time.sleep(1)  # some of the ledger is filed, and some is not
    enqueue(app.echo.bind("last"), "last").result()


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Etcd(Path(folder)) as etcd,
        Nodes(etcd.endpoint, "tests.stored.app:app", folder, namespace="stored", lease_ttl="2s") as nodes,
    ):
        with BlockingClient(nodes.start().address) as client:
            fill(client)
            nodes.all[0].kill()
        path = Path(__file__).with_name(f"format-{FORMAT}-at-{int(time.time()) + 1}.db.gz")
        path.write_bytes(gzip.compress(etcd.snapshot().read_bytes()))
        print(path.name)


if __name__ == "__main__":
    main()
