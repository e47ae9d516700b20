"""Each adapter's page and example, as they are written."""

import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=[("pydantic_ai", "pydantic_ai"), ("agents", "openai_agents")], ids=lambda one: one[1])
def name(request):
    pytest.importorskip(request.param[0])
    yield request.param[1]
    sys.modules.pop(f"{request.param[1]}_refunds", None)  # Both examples define an agent named `complaint`.


def outcome(env, module):
    case = env.client.start(importlib.import_module(module).complaint, "My kettle leaks.")
    env.run_until_idle()
    (call,) = case.status().pending_calls
    case.approve(call.id, by="maria")
    env.run_until_idle()
    case.signal("reply", "Thank you.")
    return case.result()


def test_the_example_runs(hibernate_env, monkeypatch, name):
    monkeypatch.syspath_prepend(ROOT / "examples")
    said = outcome(hibernate_env, f"{name}_refunds")
    assert said == ["Noted: refunded 12900 cents on INV-1042", "Noted: Thank you."]


def test_the_page_runs(hibernate_env, monkeypatch, tmp_path, name):
    page = (ROOT / "docs/how-to" / f"{name.replace('_', '-')}.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / f"{name}_page.py").write_text(code)
    script, asked = [[("refund", {"cents": 20_000})]], []

    def log(line):
        asked.append(line)
        if line == "model 1":  # The second run's refund needs no approval.
            script[0] = [("refund", {"cents": 1})]

    model = importlib.import_module(f"support.scripted_{name}").model(script, log)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "models", SimpleNamespace(model=model))
    assert outcome(hibernate_env, f"{name}_page") == "refunded 1"
    assert asked == ["model 0", "model 1"] * 2
