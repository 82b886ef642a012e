"""Client and BlockingClient. gRPC is loaded when one first connects, not by this import."""

from cluster.client.blocking import BlockingClient, BlockingJob
from cluster.client.client import Client
from cluster.client.errors import JobCancelled, JobFailed, WaitTimeout
from cluster.client.job import Job
from cluster.client.settings import Tls
from cluster.client.views import BulkProgress, JobInfo, JobPage, RunInfo

__all__ = [
    "BlockingClient",
    "BlockingJob",
    "BulkProgress",
    "Client",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobInfo",
    "JobPage",
    "RunInfo",
    "Tls",
    "WaitTimeout",
]
