"""Links lead somewhere, and the commands, settings and names that a page mentions exist."""

import os
import pkgutil
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

import hibernate
from hibernate.settings import Settings
from support.manual import COMMANDS, PAGES, ROOT, blocks, flags, inline, tokens

INDEX = "docs/README.md"

each_page = pytest.mark.parametrize("page", PAGES)


def anchors(page):
    titles = [text.content for mark, text in pairwise(tokens(page)) if mark.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def targets(page):
    found = (token.attrs.get("href") or token.attrs["src"] for token in inline(page, "link_open", "image"))
    return [target for target in found if "://" not in target]


def leads_somewhere(page, target):
    name, _, anchor = target.partition("#")
    path = ((ROOT / page).parent / name).resolve() if name else ROOT / page
    return path.exists() and (not anchor or anchors(path).count(anchor) == 1)


@each_page
def test_links_lead_to_a_file_and_to_one_heading(page):
    assert [target for target in targets(page) if not leads_somewhere(page, target)] == []


def linked_pages(page):
    names = (target.partition("#")[0] for target in targets(page))
    return [os.path.normpath(Path(page).parent / name) for name in names if name.endswith(".md")]


def test_the_index_links_to_every_page_of_the_manual_and_the_readme_to_the_rest():
    in_the_manual = {page for page in PAGES if page.startswith("docs/")} - {INDEX}
    assert in_the_manual - set(linked_pages(INDEX)) == set()
    assert set(PAGES) - in_the_manual - set(linked_pages("README.md")) == {"README.md"}


def test_the_pages_for_a_new_user_are_the_same_in_the_index_and_the_readme_and_are_short():
    first = re.findall(r"^\d\. \[.*\]\((.*)\)$", (ROOT / INDEX).read_text(), re.MULTILINE)
    in_readme = re.findall(r"^\| \d\. \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert first == in_readme != []
    assert sum(len((ROOT / "docs" / page).read_text().split()) for page in first) < 4000


def test_the_pages_that_the_source_names_exist():
    rooms = ("hibernate", "redact", "scheduler", "workers", "examples", "benchmarks")
    files = [ROOT / "docker-compose.yml", *(path for room in rooms for path in (ROOT / room).rglob("*.py"))]
    named = {target for path in files for target in re.findall(r"docs/[\w/-]+\.md[#\w-]*", path.read_text())}
    assert named
    assert [target for target in named if not leads_somewhere("README.md", target)] == []


@each_page
def test_the_command_line_parser_accepts_each_line_of_a_shell_block(page):
    script = "\n".join(blocks(page, "sh", "bash", "shell", "console")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|\$\(|&& |\$ )hibernate ([^\n)>|]+)", script, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, arguments)  # Parses, and runs nothing.


@each_page
def test_commands_and_flags_in_the_text_exist(page):
    every_flag = {flag for command in COMMANDS.values() for flag in flags(command)}
    for span in inline(page, "code_inline"):
        words = span.content.split()
        if words[0] == "hibernate" and len(words) > 1 and not words[1].isupper():
            known = flags(COMMANDS[words[1]])
        elif words[0] in COMMANDS:
            known = flags(COMMANDS[words[0]])
        elif words[0].startswith("--"):
            known = every_flag
        else:
            continue
        assert set(re.findall(r"(?<!\S)--[a-z-]+", span.content)) <= set(known), span.content


@each_page
def test_settings_and_names_exist(page):
    text = (ROOT / page).read_text()
    assert {name.lower() for name in re.findall(r"HIBERNATE_([A-Z_]+)", text)} <= set(Settings.model_fields)
    rooms = {module.name for module in pkgutil.iter_modules([ROOT, ROOT / "hibernate"])}
    used = re.findall(r"(?<![\w.\"])hibernate\.(\w+)", "\n".join(blocks(page, "python")))
    assert set(used) <= {*hibernate.__all__, *rooms}


def test_the_map_has_every_room_and_its_files_exist():
    rows = re.findall(r"^\| `(\S+/)` \|.*\| (.*) \|$", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    packages = [*ROOT.glob("hibernate/*/__init__.py"), ROOT / "redact/__init__.py"]
    assert {path.parent for path in packages} <= {ROOT / room for room, _ in rows}
    starts = [ROOT / room / name for room, names in rows for name in re.findall(r"`(.*?)`", names)]
    assert [path for path in starts if not path.exists()] == []
