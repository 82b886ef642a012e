import pytest

from cluster import App
from cluster.executor.local import LocalLauncher
from tests.executor.driver import Driver


@pytest.fixture
def app():
    return App()


@pytest.fixture
async def launch(app):
    launcher = LocalLauncher(app)
    yield lambda solo=False: Driver.launch(launcher, solo)
    await launcher.close()
