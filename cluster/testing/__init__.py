"""Test an app without etcd. See docs/testing.md."""

from typing import TYPE_CHECKING

__all__ = ["TestCluster"]

if TYPE_CHECKING:
    from cluster.testing.kit import TestCluster
else:

    def __getattr__(name: str) -> object:
        # Lazy, because pytest imports this package in every project that has jobcluster installed.
        if name not in __all__:
            raise AttributeError(f"module 'cluster.testing' has no attribute {name!r}")
        from cluster.testing.kit import TestCluster

        return TestCluster
