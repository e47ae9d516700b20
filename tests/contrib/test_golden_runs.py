"""What the adapters stored in earlier versions goes on: the examples, each asleep in a framework's run."""

from datetime import date

import pytest

from hibernate.model.documents import FORMAT
from support.golden import GOLDEN, assert_sound, install
from support.site import reaches

pytestmark = pytest.mark.parametrize("format", range(1, FORMAT + 1))


@pytest.fixture
def wake(site, monkeypatch, tmp_path, format):
    def wake(framework, edit=None, signal=None):
        example = GOLDEN.parents[1] / f"examples/{framework}_refunds.py"
        if edit:
            (edited := tmp_path / example.name).write_text(example.read_text().replace(*edit))
            example = edited
        install(site, monkeypatch, GOLDEN / f"format-{format}/{framework}", example)
        assert_sound(site)
        if signal:  # Before any worker, which would fire a stored timer that has come due by now.
            site.client.get("case").signal(*signal)
        site.worker()
        return site.client.get("case")

    return wake


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
def test_a_run_that_waits_for_approval(wake, framework):
    case = wake(framework)
    case.approve(case.status().pending_calls[0].id)
    case.signal("reply", "Thank you.")
    assert case.result(timeout=120) == ["Noted: refunded 12900 cents on INV-1042", "Noted: Thank you."]


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
def test_a_run_whose_prompt_is_another_on_waking(wake, framework, format):
    case = wake(framework, edit=("message)\n    reply", "message.upper())\n    reply"))
    case.approve(case.status().pending_calls[0].id)
    case.signal("reply", "Thank you.")
    if format == 1:  # Later formats have saved the arguments.
        assert "compare with 'MY KETTLE LEAKS.'" in reaches(case, "needs_attention").reason
        case.retry(same_run=True)
    assert case.result(timeout=120)[0] == "Noted: refunded 12900 cents on INV-1042"


def test_an_interrupted_graph(wake):
    case = wake("langgraph", signal=("approval", True))
    assert case.result(timeout=120) == "Order 1042 is refunded."


def test_a_graph_whose_input_is_another_on_waking(wake, format):
    if format > 1:
        pytest.skip("Later formats save the arguments.")
    case = wake(
        "langgraph", edit=("[complaint]", '[complaint.replace("1042", "7")]'), signal=("approval", True)
    )
    assert "order 1042.', and is 'Please refund order 7.'" in reaches(case, "needs_attention").reason
    case.retry(same_run=True)
    assert case.result(timeout=120) == "Order 1042 is refunded."


def test_an_adk_session(site, wake):
    case = wake("adk")
    for message in ("Please refund order 7.", "close"):
        case.signal("message", message)
    assert case.result(timeout=120) == ["Order 1042 is refunded.", "Order 7 is refunded."]
    record = site.cli("inspect", "session/shop/ada@example.com/case", "--json").stdout
    assert "order 1042" in record and "order 7" in record


def test_a_long_thread_and_a_session_with_exact_values(site, monkeypatch, format):
    if format == 1:
        pytest.skip("Format 1 kept no exact values in them.")
    install(site, monkeypatch, GOLDEN / f"format-{format}/logs", GOLDEN / "logs.py")
    assert_sound(site)
    site.worker()
    exact, contract, visit = (date(2027, 1, 2), {1, 2}), site.client.get("contract"), site.client.get("visit")
    contract.signal("resume", {one.id: one.value.upper() for one in contract.status().interrupts})
    assert contract.result(timeout=120) == (exact, True, [("finance", "FINANCE"), ("legal", "LEGAL")])
    site.client.get("signature").signal("go", "signed")
    assert (site.client.get("signature").result(timeout=120), site.ledger) == (["legal: signed"], [])
    visit.signal("go", 1)
    assert visit.result(timeout=120) == (
        2,
        {"own": exact, "user:seen": exact, "app:opened": exact, "last": 1},
    )
    contract.erase()  # The thread goes with the agent that owns it.
    assert site.cli("inspect", "thread/contract").returncode == 1
