import re

import pytest

from cluster.api.web import cookies
from cluster.api.web.links import url
from cluster.core.graph import NewRun
from tests.web.shop import ADMIN, MARKUP, ODD, PRODUCER, echo, fail, saga

PAUSE = "pause-queue?queue=default&on=1"


async def is_paused(web):
    return (await web.service.queues("default"))[0].paused


async def test_on_every_page_markup_stays_text_and_links_are_relative_and_work(web, tmp_path):
    name = MARKUP + ODD
    await web.finish(fail.bind(name).options(id=name, queue=name), echo.bind({name: name}))
    await web.service.start_run(NewRun(saga(tmp_path, name, name).graph(), id=name + "2", token="t"))
    await web.service.wait("", name + "2")
    seen, links, kinds = set(), ["./", "jobs?runs=1"], set()
    while links:
        link = links.pop(0)
        kind = (
            link.partition("?")[0],
            "onerror" in link,
            *re.findall(r"[?&](action=\w+|id=|runs=|part=)", link),
        )
        if kind in seen:
            continue
        seen.add(kind)
        page = await web.open(link)
        assert page.status == 200, link
        if page.headers["Content-Type"].startswith("text/plain"):
            continue
        kinds.add(kind[0])
        assert "script-src 'self';" in page.headers["Content-Security-Policy"]
        assert [tag for tag, _ in page.tags if tag in ("script", "img")] == ["script", "img"], link
        assert not re.search("[\x00\r\x1b\u202e]", page.html), link
        for _, attributes in page.tags:
            assert not any(name == "style" or name.startswith("on") for name in attributes)
            for address in filter(None, map(attributes.get, ("href", "src", "action"))):
                assert re.match(r"\./|#|[a-z-]+($|[?/])", address), address
        links += [to.partition("#")[0] for how, to, _ in page.controls if how == "get" and to != "find"]
    assert kinds >= {"./", "queue", "jobs", "failures", "job", "run", "confirm"}


@pytest.mark.parametrize("name", [ODD, "..", " ", "\N{ROCKET}" * 256])
async def test_any_text_works_as_an_id_and_a_queue(web, name):
    await web.enqueue(echo.bind(1).options(id=name, queue=name, delay=600))
    asked = await web.click(await web.open(url("find", id=name)), "Cancel…")
    assert (await web.click(asked, "Cancel this job")).status == 200
    assert (await web.service.get(name, name)).state == "cancelled"


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),  # another port of this host
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "http://127.0.0.1:1"}, False),
        ({"Origin": "null"}, False),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://ops.example"}, True),
        ({"Origin": "http://10.0.0.1:7071", "Host": "10.0.0.1:7071"}, True),
        ({"Origin": "http://ops.example", "X-Forwarded-Host": "ops.example"}, True),
    ],
)
async def test_only_our_own_pages_can_act(web, headers, allowed):
    page = await web.open(PAUSE, "post", headers)
    assert (page.status, await is_paused(web)) == ((200, True) if allowed else (403, False))


async def test_a_link_cannot_act(web):
    assert ((await web.open(PAUSE)).status, await is_paused(web)) == (405, False)


async def test_without_a_token_a_name_that_could_be_rebound_is_refused(web):
    for host in ("other.example:7071", "127.0.0.1.other.example", "localhost.other.example"):
        headers = {"Host": host, "Sec-Fetch-Site": "same-origin", "X-Forwarded-Host": "localhost"}
        assert (await web.open(headers=headers)).status == 421
        assert (await web.open(PAUSE, "post", headers)).status == 421
    assert not await is_paused(web)
    for host in ("localhost:7071", "[::1]:7071", "10.0.0.1"):
        assert (await web.open(headers={"Host": host})).status == 200
    assert (await web.open("metrics", headers={"Host": "node.example"})).status == 200


@pytest.mark.parametrize("back", ["//other.example", "https://other.example", "/\\other", "jobs?a\r\nX: 1"])
async def test_an_action_never_leads_to_another_site(web, back):
    page = await web.open(url("pause-queue", queue="default", back=back), "post", allow_redirects=False)
    assert page.headers["Location"] == "./"


async def test_signing_in_takes_the_admin_token_and_returns_to_the_link(visit):
    web = await visit(admin_token=ADMIN, producer_token=PRODUCER)
    await web.finish(echo.bind("private").options(id="job-1"))
    form = await web.open("job?id=job-1")
    assert form.status == 401 and "private" not in form.html and "node-1" not in form.html
    [(_, action, _)] = form.controls
    for token, problem in [("", "Enter the token"), ("x" * 20, "not one that"), (PRODUCER, "a producer's")]:
        refused = await web.open(action, "post", data={"token": token})
        assert refused.status == (401 if token else 400) and problem in refused.text
    assert ((await web.open(PAUSE, "post")).status, await is_paused(web)) == (401, False)

    page = await web.open(action, "post", data={"token": ADMIN})
    assert "private" in page.text
    assert (await web.click(page, "Sign out")).status == 401


async def test_a_session_holds_no_token_suits_any_node_and_ends_with_its_time_or_token(visit, monkeypatch):
    first, second = await visit(admin_token=ADMIN), await visit(admin_token=ADMIN)
    rotated = await visit(admin_token=ADMIN + "-new")

    async def sign_in():
        options = {"data": {"token": ADMIN}, "allow_redirects": False}
        return (await first.open("sign-in", "post", {"Sec-Fetch-Site": "same-origin"}, **options)).headers

    async def status(web, cookie):
        return (await web.open(headers={"Cookie": cookie, "Host": "ops.example"})).status

    given = (await sign_in())["Set-Cookie"]
    assert "HttpOnly" in given and "SameSite=Lax" in given and ADMIN not in given
    cookie = given.partition(";")[0]
    assert (await status(second, cookie), await status(rotated, cookie)) == (200, 401)
    assert await status(second, cookie.replace("=", "=9")) == 401  # a later end
    monkeypatch.setattr(cookies, "SESSION_SECONDS", -5)
    assert await status(second, (await sign_in())["Set-Cookie"].partition(";")[0]) == 401
