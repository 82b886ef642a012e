"""The headline figures as a bar chart in SVG."""

from collections.abc import Mapping
from html import escape
from statistics import median

from benchmarks.report import number
from benchmarks.results import Result
from benchmarks.row import values_of

ROWS = ("throughput", "python", "durability")
TITLE = "No-op jobs a second, from enqueue to recorded result"
_WIDTH, _LEFT, _LONGEST, _TOP, _LINE = 720, 210, 430, 64, 26

# It brings its own background, so it reads even where a page's theme is not the system's.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } path { stroke: #1f2328 }
.card { fill: #fff; stroke: #d1d9e0 } .ours { fill: #0969da } .rival { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } path { stroke: #e6edf3 }
  .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .rival { fill: #6e7681 }
}
"""


def bars(results: Mapping[str, Result]) -> dict[str, list[float]]:
    """Each system's speeds at concurrency 100, from the first row that has it. The fastest comes first."""
    found: dict[str, list[float]] = {}
    for row in (results[name] for name in ROWS if name in results):
        for case, runs in row.samples.items():
            if not case.endswith(" at 500"):
                found.setdefault(case.removesuffix(" at 100"), values_of(runs, "jobs/s"))
    return dict(sorted(found.items(), key=lambda bar: -median(bar[1])))


def draw(bars: Mapping[str, list[float]]) -> str:
    height, unit = _TOP + _LINE * len(bars) + 8, _LONGEST / max(map(max, bars.values()))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{TITLE}</title><style>{_STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{height - 1}" rx="6"/>',
        f'<text x="16" y="26" style="font-weight: 600">{TITLE}</text>',
        '<text x="16" y="45">Concurrency 100, every write fsynced unless noted. Median and range.</text>',
    ]
    for index, (name, speeds) in enumerate(bars.items()):
        top, kind = _TOP + index * _LINE, "ours" if name.startswith("jobcluster") else "rival"
        low, high = _LEFT + min(speeds) * unit, _LEFT + max(speeds) * unit
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="{kind}" x="{_LEFT}" y="{top}" width="{median(speeds) * unit:.0f}" height="18"/>',
            f'<path d="M{low:.0f} {top + 9}H{high:.0f}"/>',
            f'<text x="{high + 6:.0f}" y="{top + 14}">{number(median(speeds))}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
