"""What the tasks themselves write down: the evidence that the cluster's account is checked against."""

import time
from pathlib import Path
from typing import Literal

import msgspec

from cluster import current_job

FILE = "journal.jsonl"  # in the nodes' working folder

Step = Literal["started", "timed_out", "declined", "charged", "packed", "shipped"]


class Entry(msgspec.Struct, frozen=True):
    job: str
    step: Step
    attempt: int
    node: str
    time: float
    key: str = ""  # a charge's idempotency key


def write(step: Step, key: str = "") -> None:
    job = current_job()
    entry = Entry(job.id, step, job.attempt, job.node, time.time(), key)
    # One append for each entry, so the file's order is the order in which things happened.
    with open(FILE, "ab", buffering=0) as file:
        file.write(msgspec.json.encode(entry) + b"\n")


def read(folder: Path) -> list[Entry]:
    *whole_lines, _ = (folder / FILE).read_bytes().split(b"\n")
    return [msgspec.json.decode(line, type=Entry) for line in whole_lines]
