import json
import subprocess
import sys

import pytest

from cluster import InvalidInput, logs

SCRIPT = r"""
import logging, structlog
from cluster import logs

nasty = "a\n12:00:00 error forged \x1b[2J\x9b\u202e\ud800"
for format in ("json", "text"):
    logs.configure("info", format)
    structlog.get_logger().debug("hidden")
    structlog.get_logger().info(nasty, id=nasty, share=float("nan"), **{nasty: 1})
    try:
        raise ValueError(nasty)
    except ValueError:
        logging.getLogger("shop").exception("%s", nasty)
"""


def test_users_text_cannot_forge_a_line_or_an_escape():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True, text=True).stderr
    first, second, *text = output.splitlines()
    assert json.loads(first, parse_constant=pytest.fail)["id"].startswith("a\n12")
    assert "ValueError: a\n12" in json.loads(second)["exception"]
    assert [line.split()[1] for line in text if not line.startswith("    | ")] == ["info", "error"]
    assert all(line.isprintable() for line in output.split("\n"))


@pytest.mark.parametrize("options", [("loud", "auto"), ("info", "xml")])
def test_a_wrong_level_or_format_is_refused(options):
    with pytest.raises(InvalidInput, match="must be one of"):
        logs.configure(*options)
