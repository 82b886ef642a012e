"""Workflow runs."""

from cluster.core.graph import NewRun, RunInfo
from cluster.core.requests import Enqueued
from cluster.node.context import Context
from cluster.node.enqueuer import Enqueuer
from cluster.node.jobs import Jobs
from cluster.node.reader import Reader


class Runs:
    def __init__(self, ctx: Context, reader: Reader, jobs: Jobs, enqueuer: Enqueuer) -> None:
        pass

    async def start(self, run: NewRun) -> Enqueued:
        raise NotImplementedError

    async def info(self, key: str) -> RunInfo:
        raise NotImplementedError
