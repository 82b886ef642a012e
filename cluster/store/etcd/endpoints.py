"""Where etcd's members are, and the TLS files that reach them."""

import os
import re
import ssl
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from cluster.core.errors import InvalidInput

File = str | os.PathLike[str] | None

_parse = re.compile(r"(?:(https?)://)?((?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):(\d{1,5}))/?", re.ASCII).fullmatch


class EtcdTls(Struct, frozen=True):
    """Paths of PEM files. With no `ca`, the public authorities are trusted."""

    ca: File = None
    cert: File = None
    key: File = None

    def read(self) -> list[bytes | None]:
        """In the order that `grpc.ssl_channel_credentials` takes them."""
        return [Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.cert)]

    def context(self) -> ssl.SSLContext:
        """Also checks the files, which gRPC would only report as a failed connection."""
        if bool(self.cert) != bool(self.key):
            raise InvalidInput("a client certificate for etcd and its key must be given together")
        try:
            context = ssl.create_default_context(cafile=os.fspath(self.ca) if self.ca else None)
        except OSError as error:
            raise InvalidInput(f"cannot use {self.ca} as etcd's CA: {error.strerror}") from None
        try:
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")  # never prompt for one
        except OSError as error:
            raise InvalidInput(
                f"cannot use {self.cert} and {self.key} as the certificate and key for etcd: {error.strerror}"
            ) from None
        return context


def parse_endpoints(endpoints: str | Sequence[str], tls: EtcdTls | None) -> dict[str, EtcdTls | None]:
    """Each member's "host:port", with its TLS settings. `https://` turns TLS on."""
    members: dict[str, EtcdTls | None] = {}
    for endpoint in endpoints.split(",") if isinstance(endpoints, str) else endpoints:
        match = _parse(endpoint.strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise InvalidInput(f"an etcd endpoint must look like HOST:PORT, not {endpoint!r}")
        if match[1] == "http" and tls:
            raise InvalidInput(f"the etcd endpoint {endpoint} is plain http, but TLS files were given")
        members[match[2]] = tls or (EtcdTls() if match[1] == "https" else None)
    if not members:
        raise InvalidInput("at least one etcd endpoint is needed")
    if tls:
        tls.context()
    return members
