import asyncio
import subprocess
import sys
import threading

import pytest

from cluster.testing import virtual


def test_time_jumps_from_timer_to_timer_even_after_years():
    async def main():
        loop = asyncio.get_running_loop()
        await asyncio.sleep(10**8)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.sleep(60), 0.1)
        return loop.time(), loop.wall() - virtual.EPOCH

    assert virtual.run(main()) == pytest.approx((10**8 + 0.1,) * 2, abs=1e-5)


def test_time_does_not_jump_past_a_thread_at_work():
    async def main():
        async with asyncio.timeout(3600):
            return await asyncio.to_thread(threading.Event().wait, 0.02)

    assert virtual.run(main()) is False


def test_a_deadlock_is_an_error():
    with pytest.raises(RuntimeError, match="deadlock"):
        virtual.run(asyncio.Event().wait())


def test_the_pytest_plugin_loads_nothing_else_of_the_package():
    code = "import sys, cluster.testing.plugin; print(*sorted(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith("cluster")] == [
        "cluster",
        "cluster.testing",
        "cluster.testing.plugin",
    ]
