"""Real Chromium against real nodes."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from cluster import BlockingClient
from tests.support.nodes import Nodes

APP = "tests.web.shop:app"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH; on Debian, `apt-get install chromium`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or if the page breaks its own Content-Security-Policy."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


@pytest.fixture
def nodes(etcd, tmp_path):
    """For a test that needs a cluster of its own."""
    with Nodes(etcd.endpoint, APP, tmp_path) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def shared(etcd, tmp_path_factory):
    with Nodes(etcd.endpoint, APP, tmp_path_factory.mktemp("shared")) as nodes:
        yield nodes.start()


@pytest.fixture
def site(shared):
    return f"http://{shared.http}/"


@pytest.fixture
def client(shared):
    with BlockingClient(shared.address) as client:
        yield client
