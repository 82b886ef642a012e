import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from msgspec.structs import replace

from cluster import JobInfo
from examples.demo.journal import Entry
from examples.demo.shop import Order
from examples.demo.tally import tally
from tests.support.nodes import ROOT, clean_environment
from tests.support.wait import until


@contextmanager
def demo(folder, output):
    environment = clean_environment(
        TMPDIR=folder, TERM="xterm", JOBCLUSTER_QUEUES="meant-for-another-cluster"
    )
    command = [sys.executable, "-m", "examples.demo"]
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_the_demo_kills_a_node_and_its_tally_holds(tmp_path):
    with demo(tmp_path, subprocess.PIPE) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), output
    assert re.search(r"duplicate=True.*kill -9.*Taken over \d+\.\d s after the kill", output, re.DOTALL)
    assert output.count(" ok ") == 7
    assert output.isascii() and "\x1b" not in output
    assert list(tmp_path.iterdir()) == []


def test_on_a_terminal_it_draws_the_jobs_and_ctrl_c_leaves_nothing_behind(tmp_path):
    screen, terminal = pty.openpty()
    with demo(tmp_path, terminal) as process, open(screen, "rb", buffering=0) as reader:
        os.close(terminal)
        seen = b""
        while b"1 shipped" not in seen and b"2 shipped" not in seen:
            seen += reader.read(65536)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := reader.read(65536):
                seen += more
        assert process.wait() == 130
    assert b"Interrupted" in seen and b"Traceback" not in seen
    assert seen.rindex(b"\x1b[?25h") > seen.rindex(b"\x1b[?25l"), "the cursor is shown again"
    assert len(family) >= 7
    until(lambda: not any(map(lives, family)))
    assert list(tmp_path.iterdir()) == []


def lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def attempt(order, number, node, *steps):
    return [
        Entry(f"order-{order}", step, number, node, 0, key=f"key-{order}") for step in ("started", *steps)
    ]


def finished(order, state, attempts):
    return JobInfo("orders", f"order-{order}", "fulfil", state, 0, attempts, node="b", result="shipped by b")


ORDERS = [Order(1, 1), Order(2, 1, "slow"), Order(3, 1, "stolen")]
JOBS = [finished(1, "succeeded", 2), finished(2, "succeeded", 2), finished(3, "failed", 1)]
ENTRIES = [
    *attempt(1, 1, "a", "charged"),
    *attempt(1, 2, "b", "packed", "shipped"),
    *attempt(2, 1, "b", "timed_out"),
    *attempt(2, 2, "b", "charged", "packed", "shipped"),
    *attempt(3, 1, "b", "declined"),
]


def wrong(jobs=JOBS, entries=ENTRIES, victim="a"):
    return [check.claim for check in tally(ORDERS, jobs, entries, victim, "order-2") if not check.passed]


def test_a_true_account_passes_the_tally():
    assert wrong() == []


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        ("were shipped", {"jobs": JOBS[1:]}),
        ("were shipped", {"entries": [entry for entry in ENTRIES if entry.step != "shipped"]}),
        ("charged exactly once", {"entries": [replace(ENTRIES[1], key="another"), *ENTRIES]}),
        ("were retried", {"jobs": [JOBS[0], finished(2, "failed", 1), JOBS[2]]}),
        ("without a retry", {"entries": [*ENTRIES, *attempt(3, 2, "b", "declined")]}),
        ("ran as one job", {"entries": [*attempt(2, 1, "b"), *ENTRIES]}),
        ("by a survivor", {"victim": "an idle node"}),
        ("two places at once", {"entries": [*ENTRIES[:3], replace(ENTRIES[1], step="packed"), *ENTRIES[3:]]}),
    ],
)
def test_each_line_of_the_tally_can_fail(claim, fault):
    assert claim in " / ".join(wrong(**fault))
