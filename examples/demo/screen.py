"""The story as lines of text and, on a terminal, a live picture beneath them."""

import time
from collections.abc import Collection, Sequence
from itertools import pairwise

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from cluster import JobInfo
from examples.demo.nodes import Node
from examples.demo.tally import Check

CELLS_A_ROW = 30
LOOKS = {
    "to come": ("·", "dim"),
    "running": ("●", "cyan"),
    "will retry": ("◌", "yellow"),
    "shipped": ("■", "green"),
    "failed": ("x", "bold red"),
    "on the dead node": ("●", "bold red"),
    "taken over": ("■", "magenta"),
}


class Screen:
    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False)
        self._began = time.monotonic()

    def say(self, words: str, style: str = "") -> None:
        moment = f"{time.monotonic() - self._began:5.1f}s  "
        self.console.print(Text.assemble((moment, "dim"), (words, style)), soft_wrap=True)

    def show_tally(self, checks: Sequence[Check]) -> None:
        self.console.print("\nThe cluster's account, checked against the tasks' own journal:\n", style="bold")
        for check in checks:
            mark = ("  ok   ", "green") if check.passed else ("WRONG  ", "bold red")
            wrong = f": not {', '.join(check.wrong[:5])}" if check.wrong else ""
            count = f"{check.of - len(check.wrong):3} of {check.of:<3} "
            self.console.print(Text.assemble(" ", mark, (count, "bold"), check.claim, wrong), soft_wrap=True)
        if all(check.passed for check in checks):
            self.console.print("\nA node died, and no order was lost.", style="bold green")
        else:
            self.console.print("\nThe tally is wrong.", style="bold red")


def picture(
    ids: Sequence[str], jobs: Sequence[JobInfo], nodes: Sequence[Node], leased: Collection[str]
) -> RenderableType:
    dead = {node.name for node in nodes if not node.alive}
    looks = {job.id: _look(job, dead) for job in jobs}
    cells = [Text(*LOOKS[looks.get(id, "to come")]) for id in ids]
    edges = range(0, len(cells) + CELLS_A_ROW, CELLS_A_ROW)
    grid = [Text(" ").join(cells[start:end]) for start, end in pairwise(edges)]
    legend = [Text.assemble(look, (f" {name}", "dim")) for name, look in LOOKS.items() if name != "to come"]

    table = Table.grid(padding=(0, 2))
    for node in nodes:
        mine = [job for job in jobs if job.node == node.name]
        running = sum(job.state == "running" for job in mine)
        if node.alive:
            status = Text("up", "green")
        else:
            status = Text("killed, lease running out" if node.name in leased else "gone", "red")
        status.align("left", 25)
        shipped = f"{sum(job.state == 'succeeded' for job in mine):3} shipped"
        table.add_row(
            Text(node.name, "bold"), status, shipped, Text("●" * running, "cyan" if node.alive else "red")
        )
    return Padding(Group(table, "", *grid, "", Text("  ").join(legend)), (1, 0, 0, 2))


def _look(job: JobInfo, dead: Collection[str]) -> str:
    if job.state == "failed":
        return "failed"
    if job.state == "running" and job.node in dead:
        return "on the dead node"
    if job.state in ("running", "succeeded") and any(past.outcome == "lost" for past in job.history):
        return "taken over"
    return {"running": "running", "delayed": "will retry", "succeeded": "shipped"}.get(job.state, "to come")
