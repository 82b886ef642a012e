"""The node's end of the watchdog."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


class Guard:
    """Starts a watchdog. `on_death` is called once if it ends, or stops reading, before `close`."""

    def __init__(self, on_death: Callable[[], None]) -> None:
        self.alive = True
        self.ready = asyncio.Event()  # also set by its death
        self._on_death = on_death
        self._loop = asyncio.get_running_loop()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._replies = self._process.stdin, self._process.stdout
        os.set_blocking(self._orders.fileno(), False)
        self._loop.add_reader(self._replies.fileno(), self._read)

    def tell(self, order: str, value: float) -> None:
        if self.alive:
            try:
                os.write(self._orders.fileno(), f"{order} {value!r}\n".encode())
            except OSError:
                self._died()

    def close(self) -> None:
        """For when no executor is left to guard."""
        if self.alive:
            self.alive = False
            self.ready.set()
            self._loop.remove_reader(self._replies.fileno())
            self._process.kill()
            self._process.wait()
            self._orders.close()
            self._replies.close()

    def _read(self) -> None:
        if self._replies.read(64):
            self.ready.set()
        else:
            self._died()

    def _died(self) -> None:
        self.close()
        self._on_death()
