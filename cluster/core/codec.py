"""Records to bytes and back, keeping the fields that only a newer node knows."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from cluster.core.records import Record

R = TypeVar("R", bound=Record)

BadRecord = msgspec.DecodeError

_encode = msgspec.json.Encoder().encode
_decoder = cache(msgspec.json.Decoder)
_shape = cache(inspect.type_info)


def encode(record: Record) -> bytes:
    if record.unknown is None:
        return _encode(record)
    known = msgspec.json.decode(_encode(replace(record, unknown=None)))
    return _encode(_merge(known, record.unknown))


def decode(data: bytes, kind: type[R]) -> R:
    """Raises BadRecord."""
    record: R
    try:
        record = _decoder(kind).decode(data)
    except msgspec.ValidationError:
        known = msgspec.json.decode(data)
        unknown = _take_unknown(known, _shape(kind))
        record = replace(msgspec.convert(known, kind), unknown=unknown)
    return record


def _take_unknown(value: Any, shape: inspect.Type) -> dict[str, Any]:
    """Moves out of `value` what `shape` has no field for. List items go by their index."""
    if isinstance(shape, inspect.UnionType):
        shape = shape.types[0]
    if isinstance(shape, inspect.VarTupleType) and isinstance(value, list):
        inner = {str(i): _take_unknown(item, shape.item_type) for i, item in enumerate(value)}
        own = {}
    elif isinstance(shape, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in shape.fields}
        own = {name: value.pop(name) for name in list(value) if name not in fields}
        inner = {name: _take_unknown(item, fields[name]) for name, item in value.items()}
    else:
        return {}
    inner = {name: found for name, found in inner.items() if found}
    return {"own": own, "inner": inner} if own or inner else {}


def _merge(value: Any, unknown: dict[str, Any]) -> Any:
    children = {str(i): item for i, item in enumerate(value)} if isinstance(value, list) else value
    for name, found in unknown.get("inner", {}).items():
        if children.get(name) is not None:
            _merge(children[name], found)
    children.update(unknown.get("own", {}))
    return value
