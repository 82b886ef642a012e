"""Options that several commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter
from cyclopts.types import ExistingFile

from cluster.cli.values import Duration, Switch, Text, split_list
from cluster.core.errors import InvalidInput

if TYPE_CHECKING:
    from cluster.client import Client
    from cluster.store.etcd import EtcdStore

File = Annotated[ExistingFile, Parameter(metavar="FILE")]


@Parameter(name="*", group=Group("Connection", sort_key=10))
@dataclass(frozen=True, kw_only=True)
class Connection:
    json: Switch = False
    "Print JSON, for scripts."
    address: Annotated[str, Parameter(metavar="HOST:PORT,...")] = "127.0.0.1:7070"
    "The nodes to ask."
    timeout: Duration = 5.0
    "How long to try for each answer from a node. [default: 5s]"
    token_file: File | None = None
    "Holds the access token. Or set JOBCLUSTER_TOKEN."
    ca: File | None = None
    "Use TLS, and trust this authority."
    cert: File | None = None
    "A client certificate, for mutual TLS."
    key: File | None = None
    "The certificate's private key."

    def client(self) -> "Client":
        from cluster.client import Client, Tls

        paths = _paths(ca=self.ca, cert=self.cert, key=self.key)
        return Client(
            self.address,
            token=secret(self.token_file, "JOBCLUSTER_TOKEN") or None,
            tls=Tls(**paths) if paths else None,
            timeout=self.timeout,
        )


@Parameter(name="*", group=Group("etcd", sort_key=5))
@dataclass(frozen=True, kw_only=True)
class Etcd:
    etcd: Annotated[Text, Parameter(metavar="HOST:PORT,...")] = ""
    "etcd's members."
    namespace: Annotated[str, Parameter(metavar="NAME")] = "jobcluster"
    "The prefix of this cluster's keys."
    etcd_ca: File | None = None
    "Use TLS toward etcd, and trust this authority."
    etcd_cert: File | None = None
    "A client certificate for etcd."
    etcd_key: File | None = None
    "That certificate's private key."
    etcd_user: Annotated[Text, Parameter(metavar="NAME")] = ""
    "The user to log in to etcd as."
    etcd_password_file: File | None = None
    "Holds that user's password. Or set JOBCLUSTER_ETCD_PASSWORD."

    def store(self) -> "EtcdStore":
        from cluster.store.etcd import EtcdStore, EtcdTls

        paths = _paths(ca=self.etcd_ca, cert=self.etcd_cert, key=self.etcd_key)
        return EtcdStore(
            split_list(self.etcd),
            self.namespace,
            tls=EtcdTls(**paths) if paths else None,
            user=self.etcd_user,
            password=secret(self.etcd_password_file, "JOBCLUSTER_ETCD_PASSWORD"),
        )


def secret(file: Path | None, variable: str) -> str:
    """A secret is never a flag, which every user of the machine could read."""
    if file is None:
        return os.environ.get(variable, "").strip()
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8 text") from None
    if not text:
        raise InvalidInput(f"{file} is empty")
    return text


def _paths(**files: Path | None) -> dict[str, str]:
    return {name: str(file) for name, file in files.items() if file}
