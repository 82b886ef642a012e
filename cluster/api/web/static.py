"""The style sheets, the script and the icon."""

import hashlib
from functools import cache
from importlib.resources import files

from aiohttp import web

_TYPES = {
    "base.css": "text/css",
    "parts.css": "text/css",
    "live.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


def url_of(name: str) -> str:
    return f"assets/{name}?v={_read(name)[1]}"


async def serve(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in _TYPES:
        raise web.HTTPNotFound
    body, version = _read(name)
    # During a rolling deploy, a page from one version may ask a node of another.
    caching = "max-age=31536000, immutable" if request.query.get("v") == version else "no-store"
    return web.Response(body=body, content_type=_TYPES[name], headers={"Cache-Control": caching})


@cache
def _read(name: str) -> tuple[bytes, str]:
    body = files("cluster.api.web").joinpath("assets", name).read_bytes()
    return body, hashlib.sha256(body).hexdigest()[:12]
