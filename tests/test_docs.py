import re
import tomllib
from os.path import normpath
from pathlib import Path

from coldaisle.core.tables.dictionary import with_dictionary
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data" / "README.md"]


def prose(text):
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.MULTILINE | re.DOTALL)


def links(page):
    """Yield the file and the anchor of each link that stays within the repository."""
    for link in re.findall(r"\]\(([^)]+)\)", prose(page.read_text())):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            yield Path(normpath(page.parent / name)) if name else page, anchor


def anchors(text):
    """Return the anchors that GitHub gives to a page's headings. It numbers those that repeat."""
    found = set()
    for heading in re.findall(r"^#{1,6} +(.*\S)", prose(text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = slug = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def test_the_data_dictionary_is_current():
    page = (ROOT / "data" / "README.md").read_text()
    assert page == with_dictionary(page), "run `make docs`"


def test_links_lead_somewhere():
    assert [
        f"{page.relative_to(ROOT)}: {path}"
        for page in PAGES
        for path, _ in links(page)
        if not path.exists()
    ] == []


def test_links_lead_to_headings_that_exist():
    known = {page: anchors(page.read_text()) for page in PAGES}
    assert [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if anchor and path.suffix == ".md" and anchor not in known.get(path, ())
    ] == []


def test_anchors_are_named_as_on_github():
    text = """
# Loops, racks and `node_days`
## Trade-offs: 2 °C & [more](other.md)
```sh
# a comment
```
## Utility
### `utility`
"""
    assert anchors(text) == {
        "loops-racks-and-node_days",
        "trade-offs-2-c--more",
        "utility",
        "utility-1",
    }


def test_the_first_page_of_the_manual_lists_every_page():
    first = ROOT / "docs" / "README.md"
    pages = {*ROOT.glob("docs/*.md"), ROOT / "data" / "README.md", ROOT / "CHANGELOG.md"}
    assert pages - {path for path, _ in links(first)} - {first} == set()


def test_every_package_is_installed():
    folders = ("coldaisle", "assets", "pipelines", "reports", "sql")
    found = {
        "coldaisle." * (top != "coldaisle") + ".".join(init.parent.relative_to(ROOT).parts)
        for top in folders
        for init in (ROOT / top).rglob("__init__.py")
    }
    assert found == set(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    )
