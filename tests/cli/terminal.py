"""Runs the command on a pseudo-terminal."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.support.nodes import JOBCLUSTER, clean_environment


def on_terminal(*words, typed=""):
    """The exit status, and all that the terminal received."""
    ours, theirs = pty.openpty()
    environment = clean_environment(TERM="xterm-256color", COLUMNS=120, NO_COLOR="")
    with subprocess.Popen(
        [*JOBCLUSTER, *words], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        received = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 65536):
                received += chunk
    os.close(ours)
    return process.returncode, received.decode()
