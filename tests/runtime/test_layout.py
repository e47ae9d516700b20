"""The runtime stays small enough to read, and the page that follows a wake stays true."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_folder_of_the_runtime_has_more_than_twelve_files():
    folders = [path.parent for path in (ROOT / "hibernate/runtime").rglob("__init__.py")]
    assert len(folders) > 1
    assert [folder.name for folder in folders if len(list(folder.glob("*.py"))) > 12] == []


def test_the_page_of_a_wake_names_real_functions_and_comes_to_each_file_once():
    steps = re.findall(r"\]\(\.\./(\S+\.py)\) `(\w+)`", (ROOT / "docs/a-wake.md").read_text())
    assert len(steps) == len(dict(steps)) > 10
    for path, name in steps:
        assert re.search(rf"\b(def|class) {name}\b", (ROOT / path).read_text()), (path, name)
