"""The listeners' certificates. Each handshake gets the newest good ones."""

import ssl
from typing import NamedTuple

import grpc
import structlog

from cluster.core.errors import InvalidInput
from cluster.wire.secrets import File, Renewable, load_authority, load_identity

log = structlog.get_logger()


class _Loaded(NamedTuple):
    for_http: ssl.SSLContext
    identity: tuple[bytes, bytes]
    client_ca: bytes | None


class Certificates:
    def __init__(self, cert: File | None, key: File | None, client_ca: File | None) -> None:
        if not (cert and key):
            raise InvalidInput("TLS needs both --tls-cert and --tls-key")
        self._newest = Renewable(
            lambda: _load(cert, key, client_ca),
            lambda cause: log.warning("keeping the old TLS certificate", cause=cause),
        )

    def for_grpc(self) -> grpc.ServerCredentials:
        served = self._newest.get()

        def configuration() -> grpc.ServerCertificateConfiguration:
            return grpc.ssl_server_certificate_configuration([served.identity], served.client_ca)

        def if_renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            before, served = served, self._newest.get()
            renewed = (before.identity, before.client_ca) != (served.identity, served.client_ca)
            return configuration() if renewed else None

        return grpc.dynamic_ssl_server_credentials(
            configuration(),
            if_renewed,  # type: ignore[arg-type]  # the stubs forget that None means "no change"
            require_client_authentication=served.client_ca is not None,
        )

    def for_http(self) -> ssl.SSLContext:
        def use_newest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self._newest.get().for_http

        context = self._newest.get().for_http
        context.sni_callback = use_newest  # called for every handshake, with or without a name
        return context


def _load(cert: File, key: File, client_ca: File | None) -> _Loaded:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    identity = load_identity(context, cert, key)
    if not client_ca:
        return _Loaded(context, identity, None)
    # Probes and scrapers have no certificate. One that is offered is verified; routes then ask for it.
    context.verify_mode = ssl.CERT_OPTIONAL
    return _Loaded(context, identity, load_authority(context, client_ca))
