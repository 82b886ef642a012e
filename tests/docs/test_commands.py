"""Each `jobcluster ...` in the docs is one that the command line accepts. Nothing is run."""

import os
import re
import shlex
from itertools import pairwise, takewhile

import pytest
from cyclopts import CycloptsError, MissingArgumentError

from cluster.cli.commands import build
from tests.docs.pages import PAGES, blocks, code_spans, transcript

# Where a command can start: a line, a pipe, a substitution, or another program's "--".
START = re.compile(r"(?:^|[|;(&]|\s--\s)\s*(?:\w+=\S*\s+)*(?:\S*bin/)?jobcluster (?=[a-z-])")
FILE_FLAG = re.compile(r"--(.*-file|(tls-|tls-client-|etcd-)?(ca|cert|key))")


def commands_in(line):
    for start in START.finditer(line):
        words = shlex.shlex(re.sub(r"\s\d>", " >", line[start.end() :]), posix=True, punctuation_chars=True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: word[:1] not in set("|&;()<>"), words))


def shell_lines(page):
    scripts = [block.code for block in blocks(page, "sh", "bash", "shell")]
    scripts += [command for block in blocks(page, "console") for command, _ in transcript(block)]
    return [line for script in scripts for line in script.replace("\\\n", " ").splitlines()]


def complaint(words, whole=True):
    # The reader's files are not here, so this one stands in for them.
    words = [__file__ if FILE_FLAG.fullmatch(flag) else word for flag, word in pairwise(["", *words])]
    try:
        build().parse_args(words)
    except MissingArgumentError as error:
        return str(error) if whole else ""  # prose may name a command or a flag without its values
    except CycloptsError as error:
        return str(error)
    return ""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("JOBCLUSTER_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("page", PAGES)
def test_the_command_lines_parse(page):
    found = [(words, True) for line in shell_lines(page) for words in commands_in(line)]
    found += [(words, False) for span in code_spans(page) for words in commands_in(span)]
    assert {shlex.join(words): why for words, whole in found if (why := complaint(words, whole))} == {}


def test_commands_are_found_inside_pipes_and_substitutions():
    line = """n=$(jobcluster wait 'a b') && echo x | jobcluster enqueue --from - 2> log  # a remark"""
    assert list(commands_in(line)) == [["wait", "a b"], ["enqueue", "--from", "-"]]


@pytest.mark.parametrize(
    "line", ["retyr x", "list --colour", "list --state lost", "show", "dev a:b --grace soon"]
)
def test_a_wrong_command_line_is_noticed(line):
    assert complaint(line.split())
