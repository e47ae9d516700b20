"""The reference has every command, flag, setting, error, extra and public name, and nothing that is gone."""

import re
import tomllib

import pytest

import hibernate
from hibernate import testing
from hibernate.settings import Settings
from support.manual import COMMANDS, PUBLIC_MODULES, ROOT, flags, public_module

TEXT = (ROOT / "docs/reference.md").read_text()


def section(title):
    return TEXT.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(title):
    lines = [line for line in section(title).splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def quoted(text):
    return set(re.findall(r"`([\w.-]+)`", text))


def test_each_command_has_a_row_with_exactly_its_flags():
    filters = re.search(r"^FILTERS are .*", section("Commands"), re.MULTILINE)[0]
    documented = {
        usage.strip("`").split()[1]: set(re.findall(r"`(--?[a-z-]+)", options.replace("FILTERS", filters)))
        for usage, options, _ in rows("Commands")
    }
    assert documented == {name: set(flags(command)) - {"--json"} for name, command in COMMANDS.items()}
    assert {name for name in COMMANDS if "--json" not in flags(COMMANDS[name])} == {"worker", "scheduler"}


def test_each_setting_has_a_row_with_its_default():
    documented = {name: default for names, default, _ in rows("Settings") for name in quoted(names)}
    fields = {f"HIBERNATE_{name.upper()}": field.default for name, field in Settings.model_fields.items()}
    assert documented.keys() == fields.keys()
    for name, default in fields.items():
        assert not default or documented[name].strip("`") == str(default), name


def test_each_error_has_a_row():
    exported = {name: getattr(module, name) for module in (hibernate, testing) for name in module.__all__}
    errors = {name for name, one in exported.items() if isinstance(one, type) and issubclass(one, Exception)}
    documented = {name for names, _ in rows("Errors") for name in quoted(names) if name[0].isupper()}
    assert documented == errors - {"HibernateError"}


def test_each_extra_has_a_row():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name for names, _ in rows("Extras") for name in quoted(names)} == extras.keys()


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_each_public_module_has_a_row_and_each_of_its_names_is_there(name):
    assert f"`{name}`" in [module for module, _ in rows("Public modules")]
    code = " ".join(re.findall(r"`(.*?)`", TEXT))
    assert set(public_module(name).__all__) - set(re.findall(r"\w+", code)) == set()


@pytest.mark.parametrize("kind", [hibernate.Client, hibernate.Handle])
def test_each_method_of_the_client_and_the_handle_is_there(kind):
    documented = set(re.findall(r"(\w+)\(", section("Client")))
    assert {name for name in vars(kind) if not name.startswith("_")} - documented == set()
