"""Runs a page's Python blocks in order, in one namespace: python -m tests.docs.run_page PAGE [PRELUDE]"""

import ast
import asyncio
import inspect
import sys
from types import ModuleType

from tests.docs.pages import ROOT, blocks


def compiled(page, block):
    """Tracebacks name the page and its line."""
    source = "\n" * (block.line - 1) + block.code
    return compile(source, str(ROOT / page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def runnable(page):
    return [block for block in blocks(page, "python", "py") if block.title != "fragment"]


def main(page, prelude=""):
    module = sys.modules["page"] = ModuleType("page")  # annotations are resolved through sys.modules
    exec(prelude, vars(module))
    with asyncio.Runner() as runner:
        for block in runnable(page):
            if inspect.iscoroutine(awaiting := eval(compiled(page, block), vars(module))):
                runner.run(awaiting)


if __name__ == "__main__":
    main(*sys.argv[1:])
