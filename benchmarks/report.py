"""A row's results as tables, for a terminal or as Markdown."""

from collections.abc import Sequence
from statistics import median

from benchmarks.results import Result
from benchmarks.row import Figures, Goal, Row, Samples, spread, values_of

Table = list[list[str]]  # the first line is the heading


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def render(row: Row, result: Result, markdown: bool = False) -> str:
    scale = "" if result.scale == 1 else f" (AT SCALE {result.scale:g}: not the stated sizes)"
    title = f"### {row.title}" if markdown else f"== {row.name}: {row.title}"
    tables = [*figure_tables(result.samples), *goal_tables(row.goals, result.samples)]
    parts = [title + scale, *(_layout(table, markdown) for table in tables)]
    parts += [f"FAILED: {error}" for error in result.errors]
    return "\n\n".join([*parts, f"`python -m benchmarks {row.name}`: {result.context}"]) + "\n"


def figure_tables(samples: Samples) -> list[Table]:
    """Cases that have the same main figure share a table. The spread is that figure's."""
    groups: dict[str, dict[str, Sequence[Figures]]] = {}
    for case, runs in samples.items():
        groups.setdefault(next(iter(runs[0])), {})[case] = runs
    return [_figure_table(cases) for cases in groups.values()]


def _figure_table(cases: Samples) -> Table:
    main, *others = dict.fromkeys(name for runs in cases.values() for name in runs[0] if ": " not in name)
    table = [["", main, "spread", *others]]
    for case, runs in cases.items():
        varies = f"{spread(values_of(runs, main)):.0%} over {len(runs)}" if len(runs) > 1 else "one run"
        table.append([case, _cell(runs, main), varies, *(_cell(runs, name) for name in others)])
    return table


def goal_tables(goals: Sequence[Goal], samples: Samples) -> list[Table]:
    lines = []
    for goal in goals:
        value, unit = goal.value(samples), "x" if goal.against else ""
        rivals = "; ".join(goal.against)
        versus = f" ÷ {'best of ' * (len(goal.against) > 1)}{rivals}" if goal.against else ""
        sign, bound = ("≥", goal.least) if goal.least is not None else ("≤", goal.most)
        lines.append(
            [
                f"{goal.figure} of {goal.case}{versus}",
                "" if value is None else number(value) + unit,
                "" if bound is None else f"{sign} {number(bound)}{unit}",
                _verdict(goal, value),
            ]
        )
    return [[["", "measured", "goal", ""], *lines]] if lines else []


def _verdict(goal: Goal, value: float | None) -> str:
    if value is None:
        return "not measured"
    if goal.least is None and goal.most is None:
        return ""
    return "met" if goal.is_met(value) else "MISSED"


def _cell(runs: Sequence[Figures], name: str) -> str:
    """The median, and those of its parts that matter."""
    if name not in runs[0]:
        return ""
    whole = median(values_of(runs, name))
    parts = {x.split(": ")[1]: median(values_of(runs, x)) for x in runs[0] if x.startswith(f"{name}: ")}
    listed = ", ".join(
        f"{part} {number(value)}" for part, value in sorted(parts.items()) if value > whole / 100
    )
    return number(whole) + (f" ({listed})" if listed else "")


def _layout(table: Table, markdown: bool) -> str:
    if markdown:
        lines = [table[0], ["---"] * len(table[0]), *table[1:]]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
