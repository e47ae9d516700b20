"""Sleepers that format 1 left on the journal wake and finish, and make no effect again."""

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import check, settled
from support.golden import GOLDEN, install

IN_TURN = ("plain", "wait_for", "timeout", "sleep", "semaphore", "queue", "generator", "manager")
AT_ONCE = ("gather", "tasks", "group", "wait", "as_completed", "directly")


@pytest.mark.quick
@pytest.mark.parametrize("is_one_by_one", [False, True])
def test_each_construct(site, monkeypatch, is_one_by_one):
    install(site, monkeypatch, GOLDEN / "format-1/branches", GOLDEN / "branches.py")
    assert check(site)["ok"]
    site.worker()
    for name in (*IN_TURN, *AT_ONCE):
        case, start = site.client.get(name), len(site.ledger)
        case.signal("go")
        if is_one_by_one:
            eventually(lambda: site.ledger[start:] and case.status().state == "hibernated")  # noqa: B023
            assert (name, case.status().journal) == (name, None)
        case.signal("go")
        assert (name, settled(case).reason) == (name, None) and case.result() == ["a after", "b after"]
        assert sorted(site.ledger[start:]) == ["a after", "b after", *["b before"] * (name in IN_TURN)]
