"""The store on etcd. Only this package imports aetcd."""

from cluster.store.etcd.endpoints import EtcdTls
from cluster.store.etcd.store import EtcdStore

__all__ = ["EtcdStore", "EtcdTls"]
