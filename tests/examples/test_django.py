"""Real gunicorn, real nodes and real etcd."""

import re
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx

from cluster import BlockingClient
from tests.support.nodes import Nodes, clean_environment
from tests.support.wait import until

# The hard case for a fork: the parent has already talked to a node. And each answer names its worker.
CONFIG = """
def when_ready(server):
    from examples.django_shop.views import jobs
    server.log.info("the parent sees %d nodes", len(jobs.nodes()))

def pre_request(worker, request):
    worker.log.info("worker %d takes a request", worker.pid)
"""


@contextmanager
def gunicorn(folder, addresses):
    (folder / "gunicorn.conf.py").write_text(CONFIG)
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "gunicorn.log").open("wb") as log:
        flags = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", "examples.django_shop.wsgi", *flags, "--graceful-timeout=5"],
            cwd=folder,
            env=clean_environment(JOBCLUSTER_ADDRESS=",".join(addresses)),
            pass_fds=[listener.fileno()],
            stderr=log,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
            yield http
    finally:
        server.terminate()
        server.wait()


def test_forked_workers_enqueue_after_the_commit_and_tasks_use_the_orm(etcd, tmp_path):
    migrate = [sys.executable, "-m", "examples.django_shop", "migrate"]
    subprocess.run(migrate, cwd=tmp_path, env=clean_environment(), check=True, capture_output=True)
    log = tmp_path / "gunicorn.log"
    with Nodes(
        etcd.endpoint, "examples.django_shop.worker:app", tmp_path, cwd=tmp_path, processes=1
    ) as nodes:
        nodes.start_many(2)
        with gunicorn(tmp_path, nodes.addresses) as http, BlockingClient(nodes.addresses) as client:
            client.pause_schedule("catch_up")  # or it could make up for an enqueue that is broken
            quantities = {}

            def order(quantity):
                response = http.post("/orders", data={"product": "tea", "quantity": quantity})
                assert response.status_code == 201, log.read_text()
                quantities[response.json()["order"]] = quantity

            def both_workers_have_taken_orders():
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(order, range(1, 5)))
                return len(set(re.findall(r"worker (\d+) takes", log.read_text()))) == 2

            until(both_workers_have_taken_orders, every=0.2)
            assert "the parent sees 2 nodes" in log.read_text()
            for number, quantity in quantities.items():
                job = client.wait(f"invoice-{number}", timeout=60)
                assert (job.state, job.attempt, job.result) == ("succeeded", 1, 450 * quantity)
                assert http.get(f"/orders/{number}").json()["invoiced_cents"] == 450 * quantity

            # An order that is rolled back leaves no job.
            assert http.post("/orders", data={"product": "teapot", "quantity": 4}).status_code == 409
            assert http.post("/orders", data={"product": "tea", "quantity": "two"}).status_code == 400
            assert len(client.list_jobs(task="issue_invoice", limit=1000).jobs) == len(quantities)

            # An order whose enqueue was lost is caught up with.
            with closing(sqlite3.connect(tmp_path / "shop.sqlite3", timeout=30)) as database, database:
                insert = "INSERT INTO django_shop_order (product_id, quantity) VALUES ('teapot', 1)"
                lost = database.execute(insert).lastrowid
            assert client.trigger_schedule("catch_up").result(timeout=60) == 1
            assert client.job(f"invoice-{lost}").result(timeout=60) == 3900
    assert "Traceback" not in log.read_text()
