"""The queues under test, each on a fresh store. README.md gives the reason for each setting."""

import os
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from http.client import HTTPException
from typing import Any

from benchmarks import install
from benchmarks.rig import Command, Remote, Rig, check, kill
from benchmarks.usage import Meter
from cluster import BlockingClient
from cluster.embedded import free_ports
from tests.support.etcd import Etcd
from tests.support.nodes import NodeProcess, Nodes
from tests.support.wait import until

CPUS = len(os.sched_getaffinity(0))
SIZE = 100  # of a payload, and so a task's usual result
SCRAPE_EVERY = 1.0


class System(ABC):
    """Takes jobs once created, and runs them once `work` is called."""

    rig: Rig
    producer: Remote

    @abstractmethod
    def work(self, concurrency: int = 100) -> Callable[[], None]:
        """Adds a worker, and gives a function that SIGKILLs it."""

    def wait_for(self, total: int) -> None:
        """Asks for one count, rarely while the end is far and every 5 ms once it is near."""
        began, first = time.perf_counter(), self.producer("finished")
        done = first
        while done < total:
            time_left = (total - done) * (time.perf_counter() - began) / max(1, done - first)
            time.sleep(min(0.1, max(0.005, time_left / 2)))
            done = self.producer("finished")

    def push(self, count: int, **shape: Any) -> dict[str, float]:
        """Times jobs from the first enqueue to the last recorded result, while the workers run."""
        before = self.producer("finished")
        meter = Meter()
        self.producer("bulk", count=count, **shape)
        self.wait_for(before + count)
        return meter.per_job(count)

    def measure(self, count: int, **shape: Any) -> dict[str, float]:
        """On a fresh store: a warm-up of a tenth, `push`, and then every result is read back."""
        warm_up = max(1, count // 10)
        self.push(warm_up, **shape)
        figures = self.push(count, **shape)
        self.verify(warm_up + count, shape.get("size", SIZE))
        return figures

    def verify(self, count: int, result: int = SIZE) -> None:
        results = self.producer("results")
        right = results.count(result)
        check(right == len(results) == count, f"of {count} jobs, {right} have the right stored result")


class Ours(System):
    def __init__(self, rig: Rig, members: int = 1, quota: int = 0) -> None:
        self.rig = rig
        flags = ["--heartbeat-interval=50"] if members == 1 else []  # as in `jobcluster dev`
        self.etcd = rig.enter_context(Etcd(rig.folder / "etcd", members, quota=quota, flags=flags))
        self.nodes = rig.enter_context(
            Nodes(self.etcd.endpoint, "benchmarks.drivers.app:app", rig.folder, etcd_quota=quota or None)
        )
        self.live: list[NodeProcess] = []
        rig.repeat(self._scrape, SCRAPE_EVERY)

    def start(self, count: int = 1, **flags: Any) -> list[NodeProcess]:
        self.live += self.nodes.start_many(count, **flags)
        return self.live[-count:]

    def stop(self, node: NodeProcess) -> None:
        self.live.remove(node)
        node.stop()

    def work(self, concurrency: int = 100) -> Callable[[], None]:
        return self.start(concurrency=concurrency)[0].kill

    @cached_property
    def producer(self) -> Remote:  # type: ignore[override]
        """It knows the nodes that are live at its first use. With none, it gets one that runs nothing."""
        nodes = self.live or self.start(queues="none")
        return self.new_producer(*nodes)

    def new_producer(self, *nodes: NodeProcess) -> Remote:
        addresses = ",".join(node.address for node in nodes)
        return Remote(self.rig, [sys.executable, "-m", "benchmarks.drivers.ours"], addresses)

    def client(self, node: NodeProcess) -> BlockingClient:
        return self.rig.enter_context(BlockingClient(node.address, timeout=120))

    def metric(self, name: str, **labels: str) -> float:
        return sum(node.metric(f"jobcluster_{name}", **labels) for node in self.live)

    def _scrape(self) -> None:
        for node in list(self.live):
            with suppress(HTTPException):  # a trial may kill it in mid-answer
                node.get("/metrics")


class OnRedis(System):
    def __init__(self, rig: Rig, producer: Command, durable: bool = True) -> None:
        self.rig = rig
        (port,) = free_ports(1)
        self.url = f"redis://127.0.0.1:{port}"
        flags = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(rig.folder), "--save", ""]
        flags += ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
        rig.spawn("store", [install.redis_server(), *flags])
        until(partial(_is_listening, port), what="Redis")
        self.producer = Remote(rig, producer, self.url)

    def _workers(self, command: Command, count: int = 1) -> Callable[[], None]:
        started = [self.rig.spawn("worker", command, self.url) for _ in range(count)]

        def kill_all() -> None:
            for process in started:
                kill(process)

        return kill_all


class BullMq(OnRedis):
    def __init__(self, rig: Rig, workers: int = 1, durable: bool = True) -> None:
        super().__init__(rig, self._script("producer.js"), durable)
        self._count = workers

    def work(self, concurrency: int = 100) -> Callable[[], None]:
        return self._workers([*self._script("worker.js"), str(concurrency // self._count)], self._count)

    def _script(self, name: str) -> Command:
        return [install.node(), install.node_scripts() / name]


class BullMqPython(OnRedis):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, _python("benchmarks.drivers.with_bullmq"))

    def work(self, concurrency: int = 100) -> Callable[[], None]:
        return self._workers(_python("benchmarks.drivers.with_bullmq", str(concurrency // CPUS)), CPUS)


class Taskiq(OnRedis):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, _python("benchmarks.drivers.with_taskiq"))

    def work(self, concurrency: int = 100) -> Callable[[], None]:
        each = concurrency // CPUS
        flags = [f"--workers={CPUS}", f"--max-async-tasks={each}", f"--max-prefetch={each}"]
        flags += ["--log-level=WARNING", "--ack-type=when_saved"]
        return self._workers(_python("taskiq", "worker", "benchmarks.drivers.with_taskiq:broker", *flags))


class Celery(OnRedis):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, _python("benchmarks.drivers.with_celery"))

    def work(self, concurrency: int = 100) -> Callable[[], None]:
        flags = ["--pool=prefork", f"--concurrency={CPUS}", f"--prefetch-multiplier={concurrency // CPUS}"]
        flags += ["--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        return self._workers(_python("celery", "--app=benchmarks.drivers.with_celery", "worker", *flags))


def _python(module: str, *arguments: str) -> Command:
    return [install.rivals_python(), "-m", module, *arguments]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
