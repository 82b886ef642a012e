"""How long a short-lived process takes."""

import sys
from functools import partial

from benchmarks.ours import Ours
from benchmarks.rig import Rig, run
from benchmarks.row import Cases, Row
from benchmarks.usage import seconds_of, settle
from tests.support.nodes import JOBCLUSTER

REPEATS = 7


def startup(rig: Rig) -> Cases:
    [node] = Ours(rig).start()
    address = f"--address={node.address}"
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "from cluster import Client": [sys.executable, "-c", "from cluster import Client"],
        "jobcluster --version": [*JOBCLUSTER, "--version"],
        "jobcluster --help": [*JOBCLUSTER, "--help"],
        "jobcluster status": [*JOBCLUSTER, "status", address],
        "jobcluster enqueue": [*JOBCLUSTER, "enqueue", "noop", '{"data": ""}', address],
    }
    for command in commands.values():
        run(command)
    settle()
    for _ in range(rig.scaled(REPEATS)):
        for name, command in commands.items():
            yield name, {"ms": 1000 * seconds_of(partial(run, command))}


STARTUP = Row("startup", "From starting a command to its exit", {"startup": startup}, once=True)
