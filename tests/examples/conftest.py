import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def install(site):
    """Makes an example the application that the site's workers run."""
    return lambda name: shutil.copy(EXAMPLES / f"{name}.py", site.folder / "app.py")


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
