"""The manual's config examples parse, its links lead somewhere, and its reference is complete."""

import re

import pytest
import tomli
from support import ROOT

from fluxsched_py import config, options

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TABLES = [t for text in PAGES.values() for t in re.findall(r"```toml\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("text", [text for text in TABLES if "[sched-topo" in text])
def test_config_examples(text):
    assert config.parse(tomli.loads(text)["sched-topo"]) != config.Config()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists()
        assert not heading or heading in anchors(PAGES[path])


def test_the_reference_has_every_key_and_option():
    names = [*config.table.KEYS, *(f"--topo-{name}" for name in options.READERS)]
    assert [name for name in names if f"`{name}`" not in PAGES[ROOT / "docs/reference.md"]] == []
