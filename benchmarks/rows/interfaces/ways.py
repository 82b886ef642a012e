"""The ways into a node, each made to block so that one timer serves all."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

import grpc
import uvloop
from google.protobuf.message_factory import GetMessageClass

from benchmarks.rig import Rig, run
from cluster import Client
from cluster._proto import admin_service_pb2, job_service_pb2
from tests.support.nodes import JOBCLUSTER, as_flags

METHODS = {
    method.name: method
    for module in (job_service_pb2, admin_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Awaited:
    """Stands in for the async client, or one of its jobs, and runs each call to its end."""

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    @classmethod
    def client(cls, rig: Rig, address: str) -> "Awaited":
        loop = rig.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).get_loop()
        client = cls(Client(address), loop)
        rig.callback(client.close)
        return client

    def __getattr__(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            answer = getattr(self._target, name)(*args, **kwargs)
            if inspect.isawaitable(answer):
                answer = self._loop.run_until_complete(answer)
            return Awaited(answer, self._loop)

        return call

    def __enter__(self) -> "Awaited":
        return self

    def __exit__(self, *_: object) -> None:
        self.aclose()

    def __iter__(self) -> Iterator[Any]:
        items: AsyncIterator[Any] = aiter(self._target)
        while item := self._loop.run_until_complete(_next(items)):
            yield item


async def _next(items: AsyncIterator[Any]) -> Any:
    return await anext(items, None)


class Rpc:
    """`rpc("Get", id=...)` on a plain grpcio channel."""

    def __init__(self, rig: Rig, address: str) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self._channel = rig.enter_context(grpc.insecure_channel(address, options))

    def __call__(self, name: str, /, **fields: Any) -> Any:
        method = METHODS[name]
        request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        kind = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
        path = f"/{method.containing_service.full_name}/{name}"
        return kind(path, request.SerializeToString, reply.FromString)(request(**fields))


class Cli:
    """`cli("show", id, queue=...)`: a whole process, from its start to its exit."""

    def __init__(self, address: str) -> None:
        self._address = address

    def __call__(self, *words: str, stdin: str = "", **flags: Any) -> None:
        run([*JOBCLUSTER, *words, *as_flags({"address": self._address} | flags)], stdin)
