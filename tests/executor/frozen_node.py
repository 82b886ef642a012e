"""A node in miniature: starts a task that holds the GIL, prints its executor's pid, and fences on request."""

import asyncio
import json
import os
import signal
import sys

from cluster.executor.process import ProcessLauncher
from tests.executor.driver import Driver


async def main(marker):
    launcher = ProcessLauncher("tests.executor.sample:app")
    driver = await Driver.launch(launcher, solo=True)
    driver.start("hold_the_gil", json.dumps({"marker": marker}))
    print(driver.executor.pid, flush=True)
    sys.stdin.readline()
    launcher.fence(asyncio.get_running_loop().time() + 0.3)
    os.kill(os.getpid(), signal.SIGSTOP)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
