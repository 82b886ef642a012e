"""Keeps other sites from using a visitor's browser against this node."""

import ipaddress
import socket

from aiohttp import web

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # "no-referrer" would blank the Origin of our own forms
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def check_host(request: web.Request) -> None:
    """For a node with no credentials: a name that someone else controls could be rebound to its address."""
    host = request.headers.get("Host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name in ("localhost", socket.gethostname().lower()) or name.endswith(".localhost"):
        return
    try:
        ipaddress.ip_address(name)
    except ValueError:
        raise web.HTTPMisdirectedRequest(
            text="this node has no token, so its web page answers only to an IP address, to localhost and "
            "to its machine's name. Set --admin-token-file, or have the proxy send one of those as Host\n"
        ) from None


def check_origin(request: web.Request) -> None:
    """A browser names the source of each POST, and a page cannot forge that. Other clients send neither."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        is_ours = site == "same-origin"
    elif origin := headers.get("Origin"):  # all that a browser sends over plain HTTP, beyond loopback
        is_ours = origin.partition("://")[2] in (headers.get("Host"), headers.get("X-Forwarded-Host"))
    else:
        is_ours = True
    if not is_ours:
        raise web.HTTPForbidden(
            text="refused: this request came from another site. A proxy must pass on the Host header, "
            "or set X-Forwarded-Host\n"
        )
