"""python -m tests.chaos.weakened GUARD[,GUARD] ...: the jobcluster command, without those guards."""

import sys

from cluster.cli import main
from tests.simulation.guards import GUARDS

if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        for patch in GUARDS[name]:
            patch.start()
    sys.exit(main())
