"""The reference has every command, flag, setting, error, extra and public name, and nothing that is gone."""

import re
import tomllib

import pytest

import hibernate
from hibernate import testing
from hibernate.settings import Settings
from support.manual import COMMANDS, PUBLIC_MODULES, ROOT, flags, public_module


def page(name):
    return (ROOT / f"docs/reference/{name}.md").read_text()


def section(name, title):
    return page(name).partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(text):
    lines = [line for line in text.splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def quoted(text):
    return set(re.findall(r"`([\w.-]+)`", text))


def test_each_command_has_a_row_with_exactly_its_flags():
    filters = re.search(r"\nFILTERS are .*?\n\n", page("commands"), re.DOTALL)[0]
    documented = {
        usage.strip("`").split()[1]: set(re.findall(r"`(--?[a-z-]+)", options.replace("FILTERS", filters)))
        for usage, options, _ in rows(page("commands"))
    }
    assert documented == {name: set(flags(command)) - {"--json"} for name, command in COMMANDS.items()}
    assert {name for name in COMMANDS if "--json" not in flags(COMMANDS[name])} == {
        "worker",
        "scheduler",
        "console",
    }


def test_each_setting_has_a_row_with_its_default():
    table = rows(section("settings", "Settings"))
    documented = {name: default for names, default, _ in table for name in quoted(names)}
    fields = {f"HIBERNATE_{name.upper()}": field.default for name, field in Settings.model_fields.items()}
    assert documented.keys() == fields.keys()
    for name, default in fields.items():
        assert not default or documented[name].strip("`") == str(default), name


def test_each_error_has_a_row_with_its_bases():
    exported = {name: getattr(module, name) for module in (hibernate, testing) for name in module.__all__}
    errors = {name for name, one in exported.items() if isinstance(one, type) and issubclass(one, Exception)}
    documented = {name: quoted(bases) for names, bases, _ in rows(page("errors")) for name in quoted(names)}
    assert documented == {
        name: {base.__name__ for base in exported[name].__bases__} - {"HibernateError"}
        for name in errors - {"HibernateError"}
    }


def test_each_extra_has_a_row():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    documented = {name for names, _ in rows(section("settings", "Extras")) for name in quoted(names)}
    assert documented == extras.keys()


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_each_public_module_has_a_row_and_each_of_its_names_is_there(name):
    assert f"`{name}`" in [module for module, _ in rows(section("api", "Public modules"))]
    code = " ".join(re.findall(r"`(.*?)`", page("api") + page("errors")))
    assert set(public_module(name).__all__) - set(re.findall(r"\w+", code)) == set()


@pytest.mark.parametrize("kind", [hibernate.Client, hibernate.Handle])
def test_each_method_of_the_client_and_the_handle_is_there(kind):
    documented = set(re.findall(r"(\w+)\(", section("api", kind.__name__)))
    assert {name for name in vars(kind) if not name.startswith("_")} - documented == set()
