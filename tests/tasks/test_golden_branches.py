"""Stored sleepers with helpers and tasks finish, and repeat no effect. Format 1 has them on the journal."""

import sys

import pytest

from hibernate.testing.harness.polling import eventually
from support.deploying import check, reasons, settled
from support.golden import GOLDEN, install

IN_TURN = ("plain", "wait_for", "timeout", "sleep", "semaphore", "queue", "generator", "manager")
AT_ONCE = ("gather", "tasks", "group", "wait", "as_completed", "directly")


@pytest.mark.quick
@pytest.mark.parametrize(("format", "is_one_by_one"), [(1, False), (1, True), (2, False)])
def test_each_construct(site, monkeypatch, format, is_one_by_one):
    install(site, monkeypatch, GOLDEN / f"format-{format}/branches", GOLDEN / "branches.py")
    # In format 2 these hold a generator expression or a nested function, as bytecode of Python 3.11.
    bound = ["directly", "semaphore", "queue"] * (format == 2 and sys.version_info[:2] != (3, 11))
    stopping = {ref for ref, reason in reasons(check(site)).items() if reason}
    assert stopping == {site.client.get(name).ref for name in bound}
    site.worker()
    for name in (name for name in (*IN_TURN, *AT_ONCE) if name not in bound):
        case, start = site.client.get(name), len(site.ledger)
        case.signal("go")
        if is_one_by_one:
            eventually(lambda: site.ledger[start:] and case.status().state == "hibernated")  # noqa: B023
            assert (name, case.status().journal) == (name, None)
        case.signal("go")
        assert (name, settled(case).reason) == (name, None) and case.result() == ["a after", "b after"]
        assert sorted(site.ledger[start:]) == ["a after", "b after", *["b before"] * (name in IN_TURN)]
