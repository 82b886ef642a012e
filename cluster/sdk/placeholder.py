"""Stand-ins for values that a workflow fills in later."""

from cluster.core import limits

Path = tuple[str | int, ...]


class Placeholder:
    """The base of every stand-in. An argument may be one, or hold some in its lists and dicts."""

    __slots__ = ()


Places = tuple[tuple[Path, Placeholder], ...]


def holds_placeholder(value: object, depth: int = 0) -> bool:
    if isinstance(value, Placeholder):
        return True
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, (list, tuple)) or depth > limits.JSON_DEPTH:
        return False
    return any(holds_placeholder(item, depth + 1) for item in value)


def take_placeholders(value: object, path: Path, found: list[tuple[Path, Placeholder]]) -> object:
    """A copy of `value` with None for each placeholder, which goes to `found` with its path."""
    if isinstance(value, Placeholder):
        found.append((path, value))
        return None
    if isinstance(value, dict) and holds_placeholder(value):
        return {key: take_placeholders(item, (*path, str(key)), found) for key, item in value.items()}
    if isinstance(value, list | tuple) and holds_placeholder(value):
        return [take_placeholders(item, (*path, index), found) for index, item in enumerate(value)]
    return value
