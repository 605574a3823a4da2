"""The docs are run, and held to the code."""

import re
import shutil
from typing import get_args

import pytest

import goalstate
from goalstate.core.events import Event
from goalstate.core.lifecycle import GOAL_MACHINE, TURN_MACHINE, diagram
from tests.pages import ROOT, run_page
from tests.support import unavailable

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES)
def test_every_snippet_runs(page, tmp_path):
    if own_test := re.search(r"<!-- tested by: (\S+) -->", text_of(page)):
        assert page.removeprefix("docs/") in text_of(own_test[1])
    elif re.search("^sqlite3 ", text_of(page), re.M) and not shutil.which("sqlite3"):
        unavailable("the page needs the sqlite3 shell")
    else:
        run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in text_of("README.md")] == []


def test_the_diagrams_are_those_of_the_machines():
    assert diagram(GOAL_MACHINE) in text_of("docs/rules.md")
    assert diagram(TURN_MACHINE) in text_of("docs/rules.md")


def test_every_event_and_export_is_documented():
    events = [kind.__struct_config__.tag for kind in get_args(Event)]
    assert [name for name in events if f"`{name}`" not in text_of("docs/log-format.md")] == []
    assert [name for name in goalstate.__all__ if f"`{name}" not in text_of("docs/api.md")] == []
