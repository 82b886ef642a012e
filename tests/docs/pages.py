"""The project's Markdown pages, parsed."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.support.nodes import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md", "benchmarks/*.md", "deploy/*.md", "helm/*.md")
    for path in ROOT.glob(pattern)
)


@dataclass(frozen=True)
class Block:
    language: str
    title: str  # from ```python title="tasks.py"
    line: int  # of its first line of code
    code: str


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page, *languages):
    found = []
    for token in _tokens(page):
        if token.type == "fence" and (language := token.info.partition(" ")[0]) in languages:
            title = re.search(r'title="(.*?)"', token.info)
            found.append(Block(language, title[1] if title else "", token.map[0] + 2, token.content))
    return found


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    found = []
    for token in [*_tokens(page), *_inline(page)]:
        if token.type in ("link_open", "image"):
            found.append(token.attrs.get("href", token.attrs.get("src")))
        elif token.type in ("html_block", "html_inline"):
            found += re.findall(r'(?:href|src|srcset)="(.*?)"', token.content)
    return found


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, found = _tokens(page), []
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            words = "".join(child.content for child in tokens[place + 1].children)
            found.append(re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-"))
    return {*found, *(f"{name}-{n}" for name in found for n in range(1, found.count(name)))}


def transcript(block):
    """A console block's commands, each with the output that is shown for it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.code, re.MULTILINE)
