"""Stores that earlier versions wrote."""

import json
import shutil
from pathlib import Path

import pytest

from hibernate.model.documents import FORMAT

GOLDEN = Path(__file__).parents[1] / "golden"

since_format_2 = pytest.mark.parametrize("format", range(2, FORMAT + 1))


def keys_of(folder):
    return json.loads((folder / "test-keys.json").read_text())


def install(site, monkeypatch, folder, code):
    shutil.copytree(folder / "store", site.folder / "store")
    shutil.copy(code, site.folder / "app.py")
    for name, key in keys_of(folder).items():
        monkeypatch.setenv(name, key)


def assert_sound(site):
    assert json.loads(site.cli("verify", "--json").stdout)["problems"] == []
