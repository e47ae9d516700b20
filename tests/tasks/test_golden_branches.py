"""Stored sleepers with helpers and tasks finish, and repeat no effect. Format 1 has them on the journal."""

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import check, settled
from support.golden import GOLDEN, install

IN_TURN = ("plain", "wait_for", "timeout", "sleep", "semaphore", "queue", "generator", "manager")
AT_ONCE = ("gather", "tasks", "group", "wait", "as_completed", "directly")


@pytest.mark.quick
@pytest.mark.parametrize(("format", "is_one_by_one"), [(1, False), (1, True), (2, False)])
def test_each_construct(site, monkeypatch, format, is_one_by_one):
    install(site, monkeypatch, GOLDEN / f"format-{format}/branches", GOLDEN / "branches.py")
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
