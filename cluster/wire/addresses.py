"""HOST:PORT, with an IPv6 host in brackets."""

import re

from cluster.core.errors import InvalidInput

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]{0,253})):([0-9]{1,5})")


def split_address(address: str, what: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if not match or int(match[3]) > 65535:
        raise InvalidInput(f"{what} must be HOST:PORT, like 127.0.0.1:7070 or [::1]:7070, not {address!r}")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
