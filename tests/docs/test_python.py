"""Every Python block runs. One that is fenced with title="fragment" only has to compile."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.docs.pages import PAGES, ROOT, blocks
from tests.docs.run_page import compiled, runnable
from tests.support.nodes import Nodes, clean_environment

# Pages that talk to a node: the app that it runs, and the names that the page takes for granted.
LIVE = {
    "README.md": ("examples.quickstart:app", "from examples.quickstart import *"),
    "docs/client.md": ("tests.docs.app:app", "from tests.docs.app import add"),
}
SAVED_AND_RUN_IN_A_SHELL = {"docs/guide.md"}  # by test_sessions.py


@pytest.mark.parametrize(
    "page", [page for page in PAGES if runnable(page) and page not in SAVED_AND_RUN_IN_A_SHELL]
)
def test_the_blocks_run_and_print_what_their_comments_say(page, tmp_path, request):
    app, prelude = LIVE.get(page, ("", ""))
    with ExitStack() as stack:
        # With no node, the address is one that a client refuses: a page must never reach the developer's own.
        address = "this page needs an entry in LIVE"
        if app:
            nodes = stack.enter_context(Nodes(request.getfixturevalue("etcd").endpoint, app, tmp_path))
            address = nodes.start().address
        done = subprocess.run(
            [sys.executable, "-m", "tests.docs.run_page", page, prelude],
            cwd=tmp_path,
            env=clean_environment(JOBCLUSTER_ADDRESS=address),
            capture_output=True,
            text=True,
            timeout=90,
        )
    assert done.returncode == 0, done.stderr
    if app:
        code = "".join(block.code for block in runnable(page))
        printed = iter(done.stdout.splitlines())
        assert all(line in printed for line in re.findall(r"print\(.*\)  # (.*)", code)), done.stdout


def test_fragments_compile_and_are_few():
    everything = [(page, block) for page in PAGES for block in blocks(page, "python", "py")]
    fragments = [compiled(page, block) for page, block in everything if block.title == "fragment"]
    assert len(fragments) <= len(everything) / 5


def test_the_readme_shows_the_quickstart_as_it_is():
    assert runnable("README.md")[0].code == (ROOT / "examples/quickstart.py").read_text()
