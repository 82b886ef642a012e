import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from cluster.api.web.links import url
from tests.web.shop import ADMIN, PRODUCER, echo, fail, hold, saga

PREFIX = "/ops/jobs"


class Proxy(BaseHTTPRequestHandler):
    """Strips PREFIX, and like nginx names the node as Host. Any other path is another site's page."""

    def do_GET(self):
        if self.path.startswith(PREFIX + "/"):
            node = http.client.HTTPConnection(self.server.node)
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            passed = {name: value for name, value in self.headers.items() if name != "Host"}
            node.request(self.command, self.path.removeprefix(PREFIX), sent, passed)
            answer = node.getresponse()
            status, headers, body = answer.status, answer.getheaders(), answer.read()
            node.close()
        else:
            self.server.strays.append(self.path)
            action = f"http://{self.server.node}/pause-queue?queue=target&on=1"
            status, headers = 200, [("Content-Type", "text/html")]
            body = f"<form method=post action='{action}'><button>Win</button></form>".encode()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.strays, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_signing_in_and_acting_work_under_a_path_prefix(page, nodes, proxy):
    tokens = {"JOBCLUSTER_ADMIN_TOKEN": ADMIN, "JOBCLUSTER_PRODUCER_TOKEN": PRODUCER}
    proxy.node = nodes.start(env=tokens).http
    link = f"{proxy.url}{PREFIX}/queue?queue=default"
    page.goto(link)
    page.get_by_label("Admin token").fill(PRODUCER)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("needs the admin token")
    page.get_by_label("Admin token").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page).to_have_url(link)
    page.get_by_role("button", name="Pause default").click()
    expect(page.locator("#why")).to_contain_text("is paused")
    expect(page.locator("#live")).to_be_visible()  # the script has loaded
    assert [(cookie["name"], cookie["path"]) for cookie in page.context.cookies()] == [
        ("jobcluster_session", PREFIX)
    ]
    page.context.clear_cookies()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert proxy.strays == []


def test_a_form_on_another_port_cannot_act(page, shared, client, proxy):
    proxy.node = shared.http
    page.goto(proxy.url)
    page.get_by_role("button", name="Win").click()
    expect(page.locator("body")).to_contain_text("came from another site")
    assert "target" not in [queue.name for queue in client.queues()]


def test_live_updates_leave_focus_selection_and_open_menus_alone(page, site, client):
    client.wait(client.enqueue(fail.bind("first").options(id="calm-1", queue="calm")).id)
    page.goto(site + "jobs?queue=calm")
    page.locator("#menu-task summary").click()
    choice = page.locator("#menu-task").get_by_role("link", name="echo")
    choice.focus()
    page.get_by_text("ValueError: first").evaluate("note => getSelection().selectAllChildren(note)")
    client.enqueue(fail.bind("second").options(id="calm-2", queue="calm"))
    expect(page.get_by_text("ValueError: second")).to_be_visible()
    expect(choice).to_be_focused()
    assert page.evaluate("getSelection().toString()").strip() == "ValueError: first"
    page.keyboard.press("Escape")
    expect(choice).to_be_hidden()


def test_a_hidden_or_paused_page_and_a_confirmation_ask_for_nothing(page, site):
    page.clock.install()
    page.add_init_script(
        "window.asked = 0; window.fetch = async () => { window.asked++; throw new Error('offline') }"
    )

    def requests_in_a_minute():
        page.evaluate("window.asked = 0")
        page.clock.run_for(60_000)
        return page.evaluate("window.asked")

    def set_hidden(hidden):
        page.evaluate(
            """hidden => { Object.defineProperty(document, 'hidden', {value: hidden, configurable: true});
                           document.dispatchEvent(new Event('visibilitychange')) }""",
            hidden,
        )

    page.goto(site)
    set_hidden(True)
    assert requests_in_a_minute() == 0
    set_hidden(False)
    assert requests_in_a_minute() > 0
    page.locator("#live").click()
    assert requests_in_a_minute() == 0
    page.goto(site + "confirm?action=delete&state=failed")
    assert requests_in_a_minute() == 0


def test_no_page_is_wider_than_a_phone(page, site, client, tmp_path):
    long = "w" * 250
    client.wait(client.enqueue(fail.bind(long).options(id=long, queue=long)).id)
    client.wait(client.start(saga(tmp_path, long, long), id="r" + long).id)
    client.enqueue_many([echo.bind(long), hold.bind(str(tmp_path))])
    page.set_viewport_size({"width": 360, "height": 740})
    links = [url(name, queue=long) for name in ("./", "queue", "jobs", "failures")]
    links += [url("job", id=long), url("run", id="r" + long), url("confirm", action="delete", queue=long)]
    for link in links:
        assert page.goto(site + link).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, link[:20]
