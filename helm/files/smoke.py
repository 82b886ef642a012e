"""`helm test`: the nodes answer, ask for a token, and store a job. It runs none of the app's tasks."""

import sys
from pathlib import Path

from cluster import BlockingClient, Call
from cluster.core.errors import AccessDenied, ClusterError

TOKENS = Path("/etc/jobcluster/tokens")
QUEUE = "helm-test"


def connect(token: Path | None) -> BlockingClient:
    """The address and the TLS files come from the pod's variables."""
    return BlockingClient(token=token, timeout=60)


def check() -> None:
    with connect(TOKENS / "admin-token") as admin, connect(TOKENS / "producer-token") as producer:
        print("nodes:", *sorted(node.name for node in admin.nodes()))
        job = producer.enqueue(Call("helm_test", {}).options(queue=QUEUE, delay=3600, expires=1))
        print("stored a job, which is", admin.get(job.id, QUEUE).state)
        admin.cancel(job.id, QUEUE)
        admin.delete(job.id, QUEUE)
    with connect(None) as stranger:
        try:
            stranger.nodes()
        except AccessDenied:
            print("a call without a token is refused")
        else:
            sys.exit("failed: the nodes answer without a token")


try:
    check()
except ClusterError as error:
    sys.exit(f"failed: {error}")
