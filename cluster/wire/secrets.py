"""Tokens and certificates in files, which may be renewed at any time."""

import os
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from cluster.core.errors import InvalidInput

T = TypeVar("T")
File = str | os.PathLike[str]
Token = str | os.PathLike[str]  # the secret itself, or the path of a file that holds it

RECHECK = 1.0  # seconds between looks at a file
TOKEN_LENGTH = 1024
_FILE_BYTES = 4 * 1024 * 1024


class Renewable(Generic[T]):
    """A value that follows its files. Once it has loaded, a broken renewal leaves it as it was."""

    def __init__(self, load: Callable[[], T], on_error: Callable[[str], object] = lambda _: None) -> None:
        self._load, self._on_error = load, on_error
        self._value = load()
        self._checked = time.monotonic()
        self._complaint = ""

    def get(self) -> T:
        if time.monotonic() - self._checked >= RECHECK:
            self._checked = time.monotonic()
            try:
                self._value, self._complaint = self._load(), ""
            except InvalidInput as error:
                if self._complaint != str(error):
                    self._complaint = str(error)
                    self._on_error(self._complaint)
        return self._value


def read_file(path: File, what: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(_FILE_BYTES)
    except OSError as error:
        raise InvalidInput(f"cannot read {what} from {os.fspath(path)!r}: {error.strerror}") from None


def read_tokens(source: Token, what: str) -> list[str]:
    """One a line. No error ever quotes one."""
    text = source if isinstance(source, str) else read_file(source, what).decode("latin-1")
    tokens = [line.strip() for line in text.split("\n") if line.strip()]
    if not tokens:
        raise InvalidInput(f"{what} is empty")
    if not all(re.fullmatch("[!-~]+", token) and len(token) <= TOKEN_LENGTH for token in tokens):
        raise InvalidInput(f"{what} must be at most {TOKEN_LENGTH} ASCII characters, without spaces")
    return tokens


def load_identity(context: ssl.SSLContext, cert: File, key: File) -> tuple[bytes, bytes]:
    """The key and the certificate chain, checked by loading them into `context`: gRPC would not say why."""
    pair = read_file(key, "the TLS key"), read_file(cert, "the TLS certificate")
    with _explained(f"{cert} and {key} are not a PEM certificate and its unencrypted key"):
        context.load_cert_chain(cert, key, password=lambda: b"")
    return pair


def load_authority(context: ssl.SSLContext, ca: File) -> bytes:
    data = read_file(ca, "the certificate authority")
    with _explained(f"{ca} holds no PEM certificate"):
        context.load_verify_locations(ca)
    return data


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = getattr(error, "reason", None)
        raise InvalidInput(f"{problem} ({reason})" if reason else problem) from None
