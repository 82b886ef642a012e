"""Programs that tests need."""

import shutil
from pathlib import Path

from cluster.conda import fetch


def tool(name, spec=""):
    """The program from PATH, or else from the conda-forge package `spec`, which is fetched once."""
    return Path(shutil.which(name) or fetch(name, spec))
