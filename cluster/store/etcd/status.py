"""What a member says of itself."""

import asyncio
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any

from aetcd import rpc

from cluster.core.errors import InvalidInput
from cluster.store.etcd.member import Member
from cluster.store.port import StoreDenied

TIMEOUT = 2.0

_find_quota = re.compile(rb"^etcd_server_quota_backend_bytes (\S+)$", re.MULTILINE).search


async def read_status(member: Member) -> Any:
    try:
        return await member.call("Status", rpc.StatusRequest(), TIMEOUT, needs_leader=False)
    except StoreDenied as error:
        raise needs_root(error, "read its size") from None


async def read_quota(member: Member) -> int:
    """0 if it cannot be had. Before 3.6 it is only among the metrics, which the client port serves."""
    try:
        match = _find_quota(await asyncio.to_thread(_read_metrics, member))
    except (OSError, HTTPException, InvalidInput):
        return 0
    return max(0, int(float(match[1]))) if match else 0


def needs_root(error: StoreDenied, action: str) -> StoreDenied:
    """Replaces the advice for a refused key with that for a refused maintenance call."""
    cause, denied, _ = str(error).partition("permission denied")
    return StoreDenied(f"{cause}{denied} (only a user with the root role may {action})") if denied else error


def _read_metrics(member: Member) -> bytes:
    connection = (
        HTTPSConnection(member.address, timeout=TIMEOUT, context=member.tls.context())
        if member.tls
        else HTTPConnection(member.address, timeout=TIMEOUT)
    )
    with closing(connection):
        connection.request("GET", "/metrics")
        return connection.getresponse().read()
