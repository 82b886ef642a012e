"""Every row, in the order of the report."""

from benchmarks.rows import throughput

_RIVALS = [throughput.THROUGHPUT, throughput.PYTHON, throughput.DURABILITY, throughput.PLAIN]

ROWS = {row.name: row for row in _RIVALS}
GROUPS = {"rivals": [row.name for row in _RIVALS]}
