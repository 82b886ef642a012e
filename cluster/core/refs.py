"""Putting stored results into a payload."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import msgspec

_as_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_as_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def fill(payload: str, values: Iterable[tuple[tuple[str | int, ...], bytes]]) -> str:
    """Sets each path to its JSON value. The empty path adds arguments. Only what is on a path is parsed."""
    root: Any = _as_object(payload)
    for path, value in values:
        if not path:
            root.update(_as_object(value))
            continue
        container = root
        for part, following in pairwise(path):
            if isinstance(container[part], msgspec.Raw):
                container[part] = (_as_list if isinstance(following, int) else _as_object)(container[part])
            container = container[part]
        container[path[-1]] = msgspec.Raw(value)
    return msgspec.json.encode(root).decode()


def json_list(values: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(values) + b"]"
