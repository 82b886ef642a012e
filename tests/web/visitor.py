"""Uses the pages as a browser without scripts would: by their links and forms."""

from html.parser import HTMLParser

from yarl import URL


class Page(HTMLParser):
    def __init__(self, response, html):
        super().__init__()
        self.status, self.headers, self.html = response.status, response.headers, html
        self.tags, self.controls, self._words, self._control = [], [], [], None
        self.feed(html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        if tag in ("a", "form"):
            method = attributes.get("method", "get")
            self._control = [method, attributes.get("href") or attributes["action"], ""]
            self.controls.append(self._control)
        if tag == "button" and "aria-label" in attributes:
            self._control[2], self._control = attributes["aria-label"], None

    def handle_endtag(self, tag):
        if tag in ("a", "form"):
            self._control = None

    def handle_data(self, data):
        self._words.append(data)
        if self._control:
            self._control[2] += data

    def control(self, label):
        found = [(method, target) for method, target, text in self.controls if text.strip() == label]
        assert found, f"no {label!r} in: {self.text}"
        return found[0]


class Visitor:
    def __init__(self, client, service):
        self.client, self.service = client, service

    async def open(self, link="./", method="get", headers=None, **options):
        url = URL(f"{self.client.make_url('/')}{link.removeprefix('./')}", encoded=True)
        headers = {"Accept": "text/html"} | (headers or {})
        async with self.client.session.request(method, url, headers=headers, **options) as response:
            return Page(response, await response.text())

    async def click(self, page, label):
        method, target = page.control(label)
        return await self.open(target, method)

    async def enqueue(self, *calls):
        return await self.service.enqueue([call.request() for call in calls])

    async def finish(self, *calls):
        return [await self.service.wait(job.queue, job.id) for job in await self.enqueue(*calls)]
