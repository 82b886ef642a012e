"""Kills the executors' process groups at a deadline, or when the node dies.

It is a process of its own because the node may be frozen and an executor may never release the GIL.
It runs as a script, without site packages, and reads the node's orders from stdin, one a line:
`watch GROUP`, `forget GROUP`, `until MONOTONIC_SECONDS`.
"""

import os
import select
import signal
import time

_NEVER = float("inf")
_LONGEST_SLEEP = 86400.0


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.write(1, b"ready\n")
    groups: set[int] = set()
    try:
        _obey(groups)
    finally:
        _kill(groups)


def _obey(groups: set[int]) -> None:
    """Returns when the node's end of the pipe closes."""
    deadline, rest = _NEVER, b""
    while True:
        if select.select([0], [], [], max(0, min(deadline - time.monotonic(), _LONGEST_SLEEP)))[0]:
            data = os.read(0, 65536)
            if not data:
                return
            *lines, rest = (rest + data).split(b"\n")
            for order, value in map(bytes.split, lines):
                if order == b"watch":
                    groups.add(int(value))
                elif order == b"forget":
                    groups.discard(int(value))
                else:
                    deadline = float(value)
        if time.monotonic() >= deadline:
            _kill(groups)
            deadline = _NEVER


def _kill(groups: set[int]) -> None:
    while groups:
        try:  # noqa: SIM105 (contextlib would add a megabyte)
            os.killpg(groups.pop(), signal.SIGKILL)
        except OSError:
            pass


if __name__ == "__main__":
    main()
