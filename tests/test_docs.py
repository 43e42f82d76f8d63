"""In the README and the manual, every Python block is a program that runs, and links resolve."""

import re
import textwrap

import pytest

from tests.support.programs import ROOT, run_python, skip_if_it_needs_share_groups

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def python_blocks():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        blocks = list(BLOCK.finditer(text))
        assert len(blocks) == len(re.findall(r"^\s*```py", text, re.MULTILINE)), page
        for block in blocks:
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("source", list(python_blocks()))
async def test_block_runs(source, manual_servers, tmp_path):
    skip_if_it_needs_share_groups(source)
    (tmp_path / "test_block.py").write_text(source, encoding="utf-8")
    # A block that defines tests would do nothing as a script.
    runner = ["-m", "pytest", "--asyncio-mode=auto"] if "def test_" in source else []
    (await run_python(*runner, "test_block.py", cwd=tmp_path, servers=manual_servers)).check()


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each link that stays in the repository."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {target for target, _ in links(readme)}


def test_the_readmes_table_has_the_order_of_the_sites_navigation():
    table = prose(ROOT / "README.md").partition("\n## Manual\n")[2]
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    pages = re.findall(r"^ +- ([\w-]+\.md)$", navigation, re.MULTILINE)
    assert re.findall(r"\]\(docs/([\w-]+\.md)\)", table) == pages
