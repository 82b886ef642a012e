from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = ((ROOT / page).parent / unquote(url.path) if url.path else ROOT / page).resolve()
    if target.is_file() and target.suffix == ".md" and url.fragment:
        return unquote(url.fragment) in anchors(target)
    return target.exists() and target.is_relative_to(ROOT.resolve())


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_their_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_a_missing_page_or_heading_is_noticed():
    assert "tasks.md#checkpoints" in links("docs/guide.md")
    assert not resolves("docs/guide.md", "no-such-page.md")
    assert not resolves("docs/guide.md", "tasks.md#no-such-heading")
