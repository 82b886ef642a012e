"""The results file. Measuring a row again replaces that row and keeps the others."""

import os
import platform
import re
import subprocess
import time
from pathlib import Path

import msgspec
import psutil

from benchmarks.rig import ROOT
from benchmarks.row import Figures


class Result(msgspec.Struct):
    scale: float
    context: str
    samples: dict[str, list[Figures]] = {}
    errors: list[str] = []


def load(path: Path) -> dict[str, Result]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Result]) if path.exists() else {}


def save(path: Path, name: str, result: Result) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(load(path) | {name: result})))
    draft.replace(path)


def context() -> str:
    """When and where, with the load that was there before us."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    commit = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
    )
    return (
        f"{time.strftime('%Y-%m-%d')}, commit {commit.stdout.strip() or 'unknown'}, "
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f} at the start"
    )
