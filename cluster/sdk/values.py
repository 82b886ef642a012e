"""One annotated value to JSON and back."""

import inspect
import reprlib
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from cluster.core.checks import check_json_size
from cluster.core.errors import InvalidInput

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_SHOWN_ERRORS = 3
_EXACT = (int, str, bool, type(None))  # these always come back the same
_exact_to_json = msgspec.json.Encoder().encode


class Codec:
    """`what` names the value in errors, which are all InvalidInput."""

    def __init__(self, annotation: Any, what: str) -> None:
        self.annotation = annotation
        try:
            self._adapter = _adapter(annotation)
            self._adapter.rebuild(raise_errors=True)
        except Exception as error:
            cause = str(error).partition("\n")[0].partition(". Set `arbitrary_types_allowed")[0]
            raise InvalidInput(f"{what} has a type that JSON cannot carry: {cause}") from None
        self._validator = self._adapter.validator
        self._to_json = partial(
            self._adapter.serializer.to_json, by_alias=True, round_trip=True, warnings="error"
        )
        self._plain = annotation is Any or annotation in _EXACT

    def dump(self, value: object, what: str) -> str:
        try:
            value = self._validator.validate_python(value)
        except ValidationError as error:
            raise InvalidInput(_explain(what, error)) from None
        is_exact = self._plain and type(value) in _EXACT
        try:
            text = (_exact_to_json if is_exact else self._to_json)(value).decode()
        except ValueError as error:
            raise InvalidInput(f"{what} cannot be written as JSON: {' '.join(str(error).split())}") from None
        check_json_size(what, text)
        if not is_exact:
            self._check_round_trip(value, text, what)
        return text

    def load(self, text: str | bytes, what: str) -> Any:
        try:
            return self._validator.validate_json(text)
        except ValidationError as error:
            raise InvalidInput(_explain(what, error)) from None

    def shape(self) -> object:
        """Equal in two processes if they accept the same JSON."""
        return self._adapter.json_schema(schema_generator=_Shape)

    def _check_round_trip(self, value: object, text: str, what: str) -> None:
        try:
            back = self._validator.validate_json(text)
        except ValidationError:
            change = f"is written as {reprlib.repr(text)}"
        else:
            if back == value or _same_fields(back, value):
                return
            change = f"would become {reprlib.repr(back)}"
        remedy = "; annotate it with its type" if self.annotation is Any else ""
        raise InvalidInput(
            f"{what} would not come back the same from JSON: {reprlib.repr(value)} {change}{remedy}"
        )


def resolve(fn: Callable[..., Any], annotation: Any, what: str) -> Any:
    """One of `fn`'s annotations as a type. The others may well exist only for a type checker."""
    if annotation is inspect.Signature.empty:
        return Any
    while isinstance(fn, partial):
        fn = fn.func
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        names = getattr(inspect.unwrap(fn), "__globals__", {})
        return get_type_hints(holder, names, include_extras=True)["value"]
    except Exception as error:
        raise InvalidInput(f"the annotation of {what} cannot be resolved at run time: {error}") from None


def result_codec(fn: Callable[..., Any], what: str) -> Codec:
    """For what any callable returns."""
    try:
        annotation = fn if isinstance(fn, type) else inspect.signature(fn).return_annotation
    except ValueError:  # a builtin
        annotation = Any
    return codec_of(resolve(fn, annotation, what), what)


def codec_of(annotation: Any, what: str) -> Codec:
    try:
        return _cached_codec(annotation)
    except (TypeError, InvalidInput):  # unhashable; or bad, and then the error must name `what`
        return Codec(annotation, what)


@lru_cache(maxsize=1024)
def _cached_codec(annotation: Any) -> Codec:
    return Codec(annotation, "")


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=_CONFIG)
    except PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
        return TypeAdapter(annotation)  # a model has a config of its own


def _same_fields(one: object, other: object) -> bool:
    """For classes that define no equality."""
    kind: Any = type(one)
    plain = kind is type(other) and kind.__eq__ is object.__eq__ and hasattr(one, "__dict__")
    return plain and vars(one) == vars(other)


def _explain(what: str, error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_url=False)[:_SHOWN_ERRORS]:
        place = ".".join(map(str, problem["loc"]))
        got = "" if problem["type"] == "missing" else f", got {reprlib.repr(problem['input'])}"
        problems.append(f"{what}{f' at {place}' if place else ''}: {problem['msg']}{got}")
    more = error.error_count() - len(problems)
    return "; ".join(problems) + (f"; and {more} more" if more else "")


class _Shape(GenerateJsonSchema):
    """Leaves out defaults, which may differ from one process to the next."""

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}
