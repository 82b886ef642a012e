"""Frames on a socket: each message is a length and a msgpack list."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec

from cluster.core.frames import Done, Frame, FromExecutor, ToExecutor

_HEADER = 4


class LastDone(Frame, frozen=True):
    """The attempt left threads or processes behind: `done` is true once this executor has been killed."""

    done: Done


_encode = msgspec.msgpack.Encoder().encode
from_node = msgspec.msgpack.Decoder(list[ToExecutor])
from_executor = msgspec.msgpack.Decoder(list[FromExecutor | LastDone])


class Channel(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self,
        decoder: msgspec.msgpack.Decoder[Any],
        on_frames: Callable[[Any], None],
        on_close: Callable[[], None],
    ) -> None:
        self._decode = decoder.decode
        self._on_frames = on_frames
        self._on_close = on_close
        self._buffer = bytearray()

    def send(self, frames: Sequence[Frame]) -> None:
        if not self._transport.is_closing():
            data = _encode(frames)
            self._transport.write(len(data).to_bytes(_HEADER) + data)

    def close(self) -> None:
        """Sends what is buffered first."""
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER and len(buffer) >= (end := _HEADER + int.from_bytes(buffer[:_HEADER])):
            frames = self._decode(buffer[_HEADER:end])
            del buffer[:end]
            self._on_frames(frames)

    def eof_received(self) -> None:
        self.abort()  # what is still buffered has no reader

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()
