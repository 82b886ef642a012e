"""One trial's folder and processes. Leaving the rig ends them all."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tests.support.nodes import ROOT, clean_environment

OUTPUT = ROOT / "build" / "bench"  # not the system's temporary folder, where an fsync may be free

Command = Sequence[str | Path]


class BenchError(Exception):
    """A trial went wrong, so it has no figures."""


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise BenchError(otherwise)


class Rig(ExitStack):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale
        OUTPUT.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="trial-", dir=OUTPUT))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def scaled(self, count: float) -> int:
        return max(1, round(count * self.scale))

    def spawn(self, name: str, command: Command, store: str = "", **pipes: Any) -> subprocess.Popen[str]:
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=clean_environment(BENCH_STORE=store, BENCH_ROLE=name),
                text=True,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | pipes,
            )
        self.callback(kill, process)
        return process

    def repeat(self, action: Callable[[], object], every: float) -> Callable[[], None]:
        """In a thread, until the rig is left or the function returned is called. Either raises its error."""
        stopping = threading.Event()

        def loop() -> None:
            action()
            while not stopping.wait(every):
                action()

        def stop() -> None:
            stopping.set()
            looping.result()

        looping = self.enter_context(ThreadPoolExecutor(1)).submit(loop)
        self.callback(stop)
        return stop

    def keep_logs(self, name: str) -> Path:
        kept = OUTPUT / "failed" / name
        shutil.rmtree(kept, ignore_errors=True)
        kept.mkdir(parents=True)
        for log in self.folder.rglob("*.log"):
            shutil.copy(log, kept)
        return kept


def run(command: Command, stdin: str = "") -> None:
    done = subprocess.run(
        command, input=stdin, cwd=ROOT, env=clean_environment(), capture_output=True, text=True
    )
    check(done.returncode == 0, f"{' '.join(map(str, command))[:200]} failed: {done.stderr.strip()[-300:]}")


def kill(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


class Remote:
    """A producer in a process of its own: `remote("bulk", count=5)`. drivers/base.py has the commands."""

    def __init__(self, rig: Rig, command: Command, store: str) -> None:
        self._log = rig.folder / "producer.log"
        self._process = rig.spawn("producer", command, store, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, command: str, /, **arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([command, arguments]), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        raise BenchError(f"the producer died in {command}: {self._log.read_text().strip()[-300:]}")
