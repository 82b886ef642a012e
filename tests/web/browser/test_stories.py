import re

from playwright.sync_api import expect

from cluster import BlockingClient
from cluster.api.web.links import url
from tests.web.shop import MARKUP, ODD, echo, fail, hold, saga


def find(page, id):
    page.keyboard.press("/")
    page.keyboard.type(id)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(id)


def test_find_a_failed_job_read_its_cause_retry_it_and_see_it_succeed(page, site, client, tmp_path):
    client.enqueue(fail.bind("no such village", str(tmp_path / "fix")).options(id="recap-12", queue="mail"))
    page.goto(site)
    page.get_by_role("row", name="mail").locator("a[href*='state=failed']").click()
    page.get_by_role("link", name="recap-12").click()
    expect(page.locator("#error .reason")).to_have_text("ValueError: no such village")
    expect(page.locator("#error pre")).to_contain_text("raise ValueError(reason)")

    (tmp_path / "fix").touch()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Retried recap-12.")
    expect(page.locator("#state")).to_have_text("succeeded")
    expect(page.locator("#result pre")).to_have_text('"mended"')


def test_watch_a_takeover(page, nodes, tmp_path):
    doomed = nodes.start(name="doomed", lease_ttl="3s")
    with BlockingClient(doomed.address) as client:
        client.enqueue(hold.bind(str(tmp_path / "go")).options(id="long"))
    survivor = nodes.start(name="survivor")
    page.goto(f"http://{survivor.http}/")
    find(page, "long")
    attempts = page.locator("#attempts li")
    expect(attempts.nth(1)).to_contain_text(re.compile(r"Attempt 1 on doomed\s+running"))
    expect(page.locator("#progress")).to_contain_text("holding")

    doomed.kill()
    expect(attempts.nth(1)).to_contain_text("the node 'doomed' died")
    expect(attempts.nth(2)).to_contain_text(re.compile(r"Attempt 2 on survivor\s+running"))
    expect(attempts.nth(2)).to_contain_text("Taken over from doomed")
    (tmp_path / "go").touch()
    expect(page.locator("#result pre")).to_have_text('"survivor"')

    survivor.kill()
    expect(page.get_by_role("alert")).to_contain_text("The node does not answer")
    expect(page.locator("#result")).to_be_visible()
    survivor.restart()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_follow_a_sagas_rollback(page, site, client, tmp_path):
    client.start(saga(tmp_path / "released"), id="order-7")
    page.goto(site)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="order-7").click()
    states = page.locator("#graph .state")
    expect(states).to_have_text(["undoing", "succeeded", "failed", "skipped"])
    expect(page.locator("#state")).to_have_text("rolling back")
    expect(page.locator("#graph")).to_contain_text("30/30")
    expect(page.locator("#error")).to_contain_text("The step ship failed")

    (tmp_path / "released").touch()
    expect(states).to_have_text(["undone", "succeeded", "failed", "skipped"])
    expect(page.locator("#state")).to_have_text("failed")
    expect(page.locator("#error")).to_contain_text("no courier")
    page.locator("#graph .undo a").click()
    expect(page.locator("#details")).to_contain_text("order-7")
    expect(page.locator("#state")).to_have_text("succeeded")


def test_markup_in_a_payload_id_or_error_is_inert_even_without_the_policy(browser, site, client, tmp_path):
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()

        def is_inert():
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("main :is(img, script)").count() == 0
            assert page.evaluate("window.hit") is None

        page.goto(site + url("job", queue=MARKUP, id=MARKUP))  # so that the job arrives by a live update
        client.enqueue(fail.bind(MARKUP).options(id=MARKUP, queue=MARKUP))
        expect(page.locator("#error .reason")).to_have_text(f"ValueError: {MARKUP}")
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.locator("#payload")).to_contain_text("<script>window.hit=1</script>")
        is_inert()
        client.wait(client.start(saga(tmp_path, MARKUP, MARKUP), id="marked").id)
        for link in ("./", url("jobs", queue=MARKUP), "failures", "run?id=marked", url("job", id=MARKUP)):
            page.goto(site + link)
            is_inert()
        page.get_by_role("link", name="Delete…").click()
        is_inert()
        page.get_by_role("button", name="Delete this job").click()
        expect(page.get_by_role("status")).to_have_text(f"Deleted {MARKUP}.")
        is_inert()


def test_without_scripts_a_job_with_control_characters_is_cancelled_in_bulk(browser, site, client):
    client.enqueue(echo.bind(1).options(id=ODD, queue=ODD, delay=600))
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(site + "jobs?state=delayed")
        page.locator("#menu-queue summary").click()
        page.locator("#menu-queue").get_by_role("link", name=r"\r\n\x00\x1b\u202e").click()
        page.get_by_role("link", name="Cancel all…").click()
        page.get_by_role("button", name="Cancel 1 delayed job").click()
        expect(page.locator("body")).to_contain_text("Cancelled 1 job.")
    assert client.get(ODD, queue=ODD).state == "cancelled"
