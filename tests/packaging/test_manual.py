"""The manual leads everywhere, and leaves out nothing that is public."""

import re
from pathlib import Path

import click
import pytest

import sweepery
from sweepery.cli import hpc_spawn, main
from sweepery.tasks.recipes.options import NAMES

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))


def text_of(*pages):
    return "\n".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)


def unnamed(names, text):
    assert names
    return [name for name in names if not re.search(rf"[`. \[]{re.escape(name)}(?![\w-])", text)]


def words_of(command):
    """Its flags and its commands, with theirs."""
    found = [flag for each in command.params for flag in each.opts + each.secondary_opts if flag.startswith("-")]
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        found += [name, *words_of(command.get_command(None, name))]
    return found


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *DOCS, ROOT / "examples/README.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        place = page.parent / target if target else page
        assert place.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", place.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("## Docs")[2]
    assert sorted(re.findall(r"\(docs/([\w-]+\.md)\)", index)) == [page.name for page in DOCS]


def test_every_public_name_is_in_the_python_reference():
    members = [name for each in (sweepery.Batch, sweepery.Point) for name in dir(each) if not name.startswith("_")]
    assert unnamed([*sweepery.__all__, *members], text_of("python")) == []


def test_every_option_is_in_the_table_of_options():
    assert unnamed(NAMES, text_of("options")) == []


def test_every_command_and_flag_of_sweepery_is_described():
    pages = text_of("command-line", "server", "monitor", "pools", "formats", "workloads", "clusters")
    assert unnamed(words_of(main.sweepery), pages) == []


def test_every_command_and_flag_of_hpc_spawn_is_described():
    assert unnamed(words_of(hpc_spawn.hpc_spawn), text_of("clusters")) == []


@pytest.mark.parametrize("page", ["architecture", "formats"])
def test_the_source_files_that_a_page_names_exist(page):
    parts = ("tasks", "workers", "hpc", "src", "tests")
    paths = [path.as_posix() for part in parts for path in (ROOT / part).rglob("*") if "__pycache__" not in path.parts]
    named = re.findall(r"`([\w/]+\.(?:py|lua))`", text_of(page))
    assert len(named) > 10
    missing = {name for name in named if not any(path.endswith(f"/{name}") for path in paths)}
    assert missing <= {"tasks.py"}  # the user's own
