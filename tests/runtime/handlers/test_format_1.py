"""Format 1 let reads differ on a replay, and took any exception to mean that nothing had happened."""

import pytest

import hibernate
from support.golden import GOLDEN, install
from support.site import reaches

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def stored_by_format_1(site, monkeypatch):
    install(site, monkeypatch, GOLDEN / "format-1/effects", GOLDEN / "effects.py")
    site.worker()


def test_a_sleeper_whose_read_held_the_time_stops_once_and_goes_on_when_retried(site):
    case = site.client.get("timed")
    case.signal("go")
    assert "call retry()" in reaches(case, "needs_attention").reason and site.ledger == []
    case.retry()
    assert (case.result(timeout=60), [line.split()[0] for line in site.ledger]) == (3, ["3"])


def test_a_once_call_that_raised_is_not_made_again_unasked(site):
    case = site.client.get("failed")
    with pytest.raises(hibernate.EffectsCrossed, match="pay"):
        case.rollback("start")
    case.retry()
    (call,) = reaches(case, "needs_attention").pending_calls
    case.resolve(call.id, result="by hand")
    assert (case.result(timeout=60), site.ledger) == ("by hand", [])
