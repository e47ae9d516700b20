"""Stores that earlier versions wrote."""

import json
import shutil
from pathlib import Path

GOLDEN = Path(__file__).parents[1] / "golden"


def install(site, monkeypatch, folder, code):
    shutil.copytree(folder / "store", site.folder / "store")
    shutil.copy(code, site.folder / "app.py")
    for name, key in json.loads((folder / "test-keys.json").read_text()).items():
        monkeypatch.setenv(name, key)
