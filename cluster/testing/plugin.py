"""The pytest fixtures. pytest finds them through an entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from cluster.sdk.app import App
    from cluster.testing.kit import TestCluster


@pytest.fixture
def make_cluster() -> Iterator[Callable[..., "TestCluster"]]:
    """Takes what TestCluster takes. Each cluster is closed when the test ends."""
    from cluster.testing.kit import TestCluster

    with ExitStack() as clusters:
        yield lambda app, **options: clusters.enter_context(TestCluster(app, **options))


@pytest.fixture
def jobcluster_app() -> "App[Any]":
    """Override this to name the app that the `jobcluster` fixture runs."""
    pytest.fail(
        "the jobcluster fixture needs your app: define a fixture named jobcluster_app that returns it, "
        "or use make_cluster(app)",
        pytrace=False,
    )


@pytest.fixture
def jobcluster(make_cluster: Callable[..., "TestCluster"], jobcluster_app: "App[Any]") -> "TestCluster":
    """A TestCluster of the app that `jobcluster_app` returns."""
    return make_cluster(jobcluster_app)
