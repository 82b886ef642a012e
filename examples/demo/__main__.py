"""Starts etcd and three nodes in a temporary folder, tells the story, and takes everything down again."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster import Client, ClusterError
from cluster.embedded import run_etcd
from examples.demo.nodes import run_node
from examples.demo.screen import Screen
from examples.demo.story import Story

PATIENCE = 90


async def demo(screen: Screen) -> bool:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="jobcluster-demo-")))
        etcd = await stack.enter_async_context(run_etcd(folder))
        screen.say(f"etcd is up at {etcd}. Starting three nodes.")
        nodes = [stack.enter_context(run_node(f"node-{n}", etcd, folder)) for n in (1, 2, 3)]
        async with asyncio.timeout(PATIENCE):
            for node in nodes:
                await node.ready()
                screen.say(f"{node.name} is up. Its web page: http://{node.http}/")
            async with Client([node.address for node in nodes]) as client:
                checks = await Story(client, nodes, folder, screen).tell()
    screen.show_tally(checks)
    return all(check.passed for check in checks)


async def main() -> int:
    # Your own settings, such as a token, are meant for your own cluster.
    for name in [name for name in os.environ if name.startswith("JOBCLUSTER_")]:
        del os.environ[name]
    screen = Screen()
    screen.console.print("jobcluster: three equal nodes, and one of them dies\n", style="bold")
    running = asyncio.create_task(demo(screen))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A second signal must not interrupt the cleaning up.
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: running.cancelling() or running.cancel()
        )
    try:
        status = 0 if await running else 1
    except* asyncio.CancelledError:
        status = 130
        print("Interrupted. The nodes and etcd have stopped, and their folder is removed.", file=sys.stderr)
    except* (ClusterError, TimeoutError) as errors:
        status = 1
        cause = str(errors.exceptions[0]) or f"it did not finish in {PATIENCE} s"
        print(f"The demo failed: {cause}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
