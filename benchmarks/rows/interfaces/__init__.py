"""Each feature through each interface, at a usual size and at ten times it."""

import time
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from benchmarks.browser import Browser
from benchmarks.drivers.app import noop
from benchmarks.rig import Rig
from benchmarks.row import Cases, Figures, Goal, Row
from benchmarks.rows.interfaces.features import FEATURES, Feature, Use
from benchmarks.rows.interfaces.ways import Awaited, Cli, Rpc
from benchmarks.rows.interfaces.world import World

REPEATS = 3
GROWTH = "the worst growth"


class Bench:
    def __init__(self, rig: Rig, times: int) -> None:
        self._rig = rig
        self._world = world = World(rig, times)
        address = world.node.address
        self._async, self._rpc = Awaited.client(rig, address), Rpc(rig, address)
        self._cli, self._web = Cli(address), Browser(world.node.http)
        self.time(FEATURES["queues"])  # connects each

    def time(self, feature: Feature) -> Figures:
        uses = {
            "async client ms": (self._async, feature.client),
            "blocking client ms": (self._world.client, feature.client),
            "gRPC ms": (self._rpc, feature.rpc),
            "CLI ms": (self._cli, feature.cli),
            "web page ms": (self._web, feature.web),
        }
        return {
            name: 1000 * median(self._once(feature, way, use) for _ in range(self._rig.scaled(REPEATS)))
            for name, (way, use) in uses.items()
            if use
        }

    def _once(self, feature: Feature, way: Any, use: Use) -> float:
        world = self._world
        feature.prepare(world)
        with ExitStack() as stack:
            if feature.needs_traffic:
                enqueue = partial(world.client.enqueue, noop.bind("").options(queue=world.queue))
                stack.callback(self._rig.repeat(enqueue, 0.005))
            began = time.perf_counter()
            use(way, world)
            if feature.is_bulk:  # the web page answers before it has finished
                world.system.wait_for_count(world.queue, feature.leaves, world.many)
            seconds = time.perf_counter() - began
        if feature.leaves and not feature.is_bulk:
            world.system.wait_for_count(world.queue, feature.leaves, 1)
        world.clear()
        return seconds


def interfaces(rig: Rig) -> Cases:
    usual, large = (Bench(rig.enter_context(Rig(rig.scale)), times) for times in (1, 10))
    growths = []
    for name, feature in FEATURES.items():
        small_ms, large_ms = usual.time(feature), large.time(feature)
        yield name, small_ms
        yield f"{name}, 10x", large_ms
        growths += [large_ms[way] / small_ms[way] for way in small_ms]
    yield GROWTH, {"times as long at 10x": max(growths)}


ROW = Row(
    "interfaces",
    "Each feature through each interface: 1 KB payloads, 500 jobs, 10 queues, 10 steps; and ten times those",
    {"interfaces": interfaces},
    [Goal(GROWTH, "times as long at 10x", most=12)],
    once=True,
    patience=900,
)
