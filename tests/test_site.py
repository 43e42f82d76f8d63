"""The site that `nox -s docs` has just built. Broken links have failed the build already."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[1]
SITE = ROOT / "site"
NAMES = (ROOT / "tests" / "surface.txt").read_text("utf-8").split()


@pytest.fixture(scope="module")
def entries():
    """The HTML between each heading of the reference and the next, by the heading's name."""
    found = {}
    for page in SITE.glob("reference/*.html"):
        _, *parts = re.split(r'<h\d id="(aiokafkalite[\w.]*)"', page.read_text("utf-8"))
        found |= zip(parts[::2], parts[1::2], strict=True)
    return found


def test_the_reference_has_every_public_name(entries):
    assert [name for name in NAMES if name not in entries] == []


def test_every_public_name_but_a_field_shows_its_docstring(entries):
    """A field may be explained by its class, or by its name and type."""
    field = re.compile("doc-label-(class|instance)-attribute")
    bodies = {name: entries[name].partition("</article>")[0] for name in NAMES}
    assert [
        name for name, body in bodies.items() if not ("<p>" in body or field.search(body))
    ] == []


def test_a_blocking_method_has_its_signature_and_is_not_async(entries):
    blocking = entries["aiokafkalite.sync.Admin.create_topic"]
    assert "exist_ok" in blocking
    assert "doc-label-async" not in blocking
    assert "doc-label-async" in entries["aiokafkalite.Admin.create_topic"]


def test_search_finds_the_manual_and_the_reference():
    index = (SITE / "search" / "search_index.json").read_text("utf-8")
    assert "producing.html#failures" in index
    assert "#aiokafkalite.ConsumerRecord.offset" in index


def test_no_page_loads_anything_from_another_host():
    outside = re.compile(r'<(?:script|link|img|iframe)\b[^>]*(?:src|href)="(?:\w+:)?//[^"]*')
    pages = list(SITE.rglob("*.html"))
    assert pages
    assert [found for page in pages for found in outside.findall(page.read_text("utf-8"))] == []
