"""All of a client's state that belongs to one event loop."""

import random
import time
from collections.abc import Awaitable, Callable

from cluster.client import fork
from cluster.client.batches import SharedEnqueues
from cluster.client.port import Transport
from cluster.client.settings import Settings
from cluster.client.waits import SharedWaits
from cluster.core.ids import ID_RANDOM_BITS, make_id


class Session:
    def __init__(
        self,
        transport: Transport,
        clock: Callable[[], float] = time.time,
        rng: random.Random | None = None,
        disconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.transport = transport
        self.enqueues = SharedEnqueues(transport)
        self.waits = SharedWaits(transport)
        self._clock, self._disconnect = clock, disconnect
        # Its own, so that neither the application's random.seed() nor a fork makes two clients alike.
        self._random_bits = (rng or random.Random()).getrandbits

    @classmethod
    def connect(cls, settings: Settings) -> "Session":
        with fork.importing:
            from cluster.client.connection import Connection
            from cluster.client.remote import Remote

        connection = Connection(settings)
        return cls(Remote(connection), disconnect=connection.close)

    def token(self) -> str:
        """Names one request, so that a node knows it again if it is resent."""
        return make_id(self._clock(), self._random_bits(ID_RANDOM_BITS))

    async def close(self) -> None:
        await self.waits.close()
        await self.enqueues.close()
        if self._disconnect:
            await self._disconnect()
