"""Builds images with buildah, which needs no engine, and unpacks them."""

import json
import os
import ssl
from pathlib import Path
from typing import NamedTuple

from tests.deploy.programs import CACHE, debian, run

BASE = "localhost/debian"
NOBODY = "65534:65534"


class Image(NamedTuple):
    root: Path
    entrypoint: list
    cmd: list
    env: dict
    user: str
    workdir: str


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self._store = ["--storage-driver=vfs", f"--root={folder / 'images'}", f"--runroot={folder / 'run'}"]
        base = self._buildah("from", "scratch")
        self._buildah("add", "--quiet", base, debian(), "/")
        self._buildah(
            "config", "--env=PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", base
        )
        self._buildah("commit", "--quiet", "--rm", "--disable-compression", base, BASE)

    def build(self, name, context, *options):
        common = ["--isolation=chroot", "--pull-never", f"--tag={name}", *self._pip_as_here()]
        self._buildah("bud", *common, *options, context)
        config = json.loads(self._buildah("inspect", "--type=image", name))["OCIv1"]["config"]
        return Image(
            Path(self._buildah("mount", self._buildah("from", "--pull-never", name))),
            config.get("Entrypoint", []),
            config.get("Cmd", []),
            dict(setting.split("=", 1) for setting in config["Env"]),
            config.get("User", NOBODY),
            config.get("WorkingDir", "/"),
        )

    def _pip_as_here(self):
        """For the build only: this machine's index and authorities, and a lasting cache."""
        cache, settings = CACHE / "pip", self._folder / "pip.conf"
        cache.mkdir(exist_ok=True)
        authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        lines = ["[global]", "cert = /run/authorities.pem", "cache-dir = /run/pip-cache"]
        if index := os.environ.get("PIP_INDEX_URL"):
            lines.append(f"index-url = {index}")
        settings.write_text("\n".join(lines))
        settings.chmod(0o644)
        mounts = [
            f"{settings}:/etc/pip.conf:ro",
            f"{authorities}:/run/authorities.pem:ro",
            f"{cache}:/run/pip-cache",
        ]
        return [f"--volume={mount}" for mount in mounts]

    def _buildah(self, *arguments):
        return run("buildah", *self._store, *arguments).strip()
