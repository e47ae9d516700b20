"""The README and the docs, as a Markdown parser sees them."""

import importlib
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

import hibernate
from hibernate.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [str(path.relative_to(ROOT)) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
COMMANDS = get_command(app).commands
PUBLIC_MODULES = [
    "hibernate",
    *(f"hibernate.{name}" for name in ("memory", "redact", "redact.presidio", "testing", "workers")),
    *(f"hibernate.contrib.{path.stem}" for path in sorted(ROOT.glob("hibernate/contrib/[a-z]*.py"))),
]


def public_module(name):
    try:
        return importlib.import_module(name)
    except hibernate.MissingExtra as error:
        pytest.skip(str(error))


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def blocks(page, *languages):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info in languages]


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def flags(command):
    options = [one for one in command.params if one.param_type_name == "option" and not one.hidden]
    return [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
