"""The service and its job, on the test kit."""

import asyncio
import sqlite3
from unittest.mock import AsyncMock

import httpx
import pytest

from cluster import Unavailable
from examples.catalogue import web
from examples.catalogue.database import Database
from examples.catalogue.tasks import app
from tests.support.nodes import ROOT

FILE = (ROOT / "examples/catalogue/products.csv").read_bytes()
REPORT = {
    "created": 4,
    "updated": 0,
    "bad": 1,
    "bad_rows": [{"line": 5, "problem": "the price 'free' is not a number from 0 up"}],
}
SKUS = ["CUP-5", "MUG-2", "POT-3", "TEA-1"]


@pytest.fixture
def jobcluster_app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return app


@pytest.fixture
async def http(jobcluster, monkeypatch):
    client = jobcluster.client
    monkeypatch.setitem(web.api.dependency_overrides, web.jobs, lambda: client)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(web.api), base_url="http://shop") as http:
        yield http


async def send(http, file=FILE, seller=7, **query):
    response = await http.post(f"/sellers/{seller}/imports", content=file, params=query)
    assert response.status_code == 202, response.text
    assert response.headers["Location"] == f"/imports/{response.json()['id']}"
    return response.json()


async def look(http, sent):
    return (await http.get(f"/imports/{sent['id']}")).json()


async def products(http, field="sku"):
    return [product[field] for product in (await http.get("/sellers/7/products")).json()]


async def test_an_import_is_accepted_and_then_shows_its_progress_and_result(http, jobcluster):
    sent = await send(http)
    assert (await look(http, sent))["state"] == "waiting"
    jobcluster.run_until_idle()
    shown = await look(http, sent)
    assert (shown["state"], shown["progress"], shown["result"]) == ("succeeded", {"done": 4, "of": 4}, REPORT)
    assert await products(http) == SKUS


async def test_a_failure_on_the_third_row_creates_no_row_twice(http, jobcluster, monkeypatch):
    save, calls = Database.save_product, []

    def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise sqlite3.OperationalError("disk I/O error")
        return save(*arguments)

    monkeypatch.setattr(Database, "save_product", failing_once)
    sent = await send(http)
    jobcluster.run_one()
    shown = await look(http, sent)
    assert (shown["state"], shown["error"]) == ("delayed", "OperationalError: disk I/O error")
    assert await products(http) == ["MUG-2", "TEA-1"]

    jobcluster.run_until_done()
    shown = await look(http, sent)
    assert (shown["attempt"], shown["result"]) == (2, REPORT)
    assert await products(http) == SKUS


async def test_a_missing_header_fails_after_one_attempt(http, jobcluster):
    sent = await send(http, FILE.partition(b"\n")[2])
    jobcluster.run_until_done()
    shown = await look(http, sent)
    assert (shown["state"], shown["attempt"]) == ("failed", 1)
    assert "needs a header" in shown["error"]
    assert await products(http) == []


async def test_the_same_file_twice_at_once_or_again_afterwards_is_one_import(http, jobcluster):
    first, second = await asyncio.gather(send(http), send(http))
    assert first["id"] == second["id"]
    assert {first["duplicate"], second["duplicate"]} == {False, True}
    assert jobcluster.run_until_idle() == 1
    assert await send(http) == {"id": first["id"], "duplicate": True, "state": "succeeded"}
    assert jobcluster.run_until_idle() == 0


async def test_one_other_character_or_another_seller_is_a_new_import(http, jobcluster):
    sent = [await send(http), await send(http, FILE.replace(b"4.50", b"4.60")), await send(http, seller=8)]
    assert len({one["id"] for one in sent}) == 3
    jobcluster.run_until_done()
    results = [(await look(http, one))["result"] for one in sent]
    assert [(result["created"], result["updated"]) for result in results] == [(4, 0), (0, 4), (4, 0)]
    assert await products(http, "cents") == [825, 1200, 124990, 460]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_another_encoding_is_read_when_it_is_named_and_refused_when_not(http, jobcluster, encoding):
    file = FILE.decode().encode(encoding)
    if encoding != "utf-8-sig":
        refused = await http.post("/sellers/7/imports", content=file)
        assert (refused.status_code, "?encoding=" in refused.text, jobcluster.jobs()) == (422, True, [])
    await send(http, file, encoding=encoding)
    jobcluster.run_until_idle()
    assert "Théière en fonte" in await products(http, "name")


async def test_a_huge_file_an_unknown_import_and_an_absent_cluster_get_their_own_statuses(http):
    assert (await http.post("/sellers/7/imports", content=b"x" * (web.LARGEST_FILE + 1))).status_code == 413
    assert (await http.get("/imports/7-unknown")).status_code == 404
    web.api.dependency_overrides[web.jobs] = lambda: AsyncMock(
        **{"enqueue.side_effect": Unavailable("no node")}
    )
    assert (await http.post("/sellers/7/imports", content=FILE)).status_code == 503
