"""A signal that was acknowledged is received, or else reported: it is never lost in silence."""

import json

import pytest

import hibernate
from hibernate import WrongState, agent, checkpoint, receive, receive_any
from hibernate.storage.stored_inbox import StoredInbox
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop


@agent
async def ticket():
    if await receive("end") == "failed":
        raise KeyError


def reported(case):
    return [entry.details for entry in case.audit() if entry.event == "unread_signals"]


@pytest.mark.parametrize("state", ["completed", "failed", "cancelled"])
def test_status_the_audit_and_the_log_show_those_left_at_the_end(hibernate_env, caplog, state):
    case = hibernate_env.client.start(ticket)
    case.signal("early")
    hibernate_env.run_until_idle()
    case.cancel() if state == "cancelled" else case.signal("end", state)
    case.wake()
    for _ in range(30):
        case.signal("late")
    hibernate_env.run_until_idle()
    status = case.status()
    assert (status.state, status.unread_signals) == (state, 31)
    assert "31 unread signals: 'early', 'late'" in status.reason
    assert reported(case) == [{"name": "early, late", "count": 31}]
    assert [
        record.hibernate_ref for record in caplog.records if record.hibernate_event == "unread_signals"
    ] == [case.ref]


def test_an_agent_that_read_all_or_is_retried_has_none(hibernate_env):
    clean, failed = (hibernate_env.client.start(ticket) for _ in range(2))
    clean.signal("end")
    clean.wake()
    for value in ("failed", "more"):
        failed.signal("end", value)
    hibernate_env.run_until_idle()
    assert (clean.status().reason, clean.status().unread_signals, reported(clean)) == (None, 0, [])
    assert failed.status().unread_signals == 1
    failed.retry()
    assert (failed.status().reason, failed.status().unread_signals) == (None, 0)


APP = """
@hibernate.agent
async def ticket():
    if await hibernate.receive("end") == "failed":
        raise KeyError

@hibernate.agent
async def ledger():
    await hibernate.checkpoint(milestone="opened")
    while True:
        log(await hibernate.receive("a"))

def tell(handle, status):
    log(f"{handle.id} {status.state} {status.unread_signals} {status.reason.partition(':')[0]}")

def raises(handle, status):
    if first_time("raise"):
        raise ValueError
    tell(handle, status)
"""


def signal_across(monkeypatch, case, event):
    """Send a signal whose sender looks at the agent before `event`, and writes after it."""
    post = StoredInbox.post

    def slow_post(*arguments, **options):
        monkeypatch.setattr(StoredInbox, "post", post)
        event()
        return post(*arguments, **options)

    monkeypatch.setattr(StoredInbox, "post", slow_post)
    case.signal("for ana@example.com")


@pytest.mark.parametrize("loses_redis", [None, "before", "after"])
def test_one_that_lands_after_the_end_is_reported_too(site, redis_server, monkeypatch, loses_redis):
    site.write(APP)
    worker, case = site.worker(), site.client.start("ticket", id="x")

    def end():
        case.signal("end")
        eventually(lambda: case._cache.state(case.ref) == "completed")
        stop(worker)
        if loses_redis == "before":
            redis_server.client.flushall()

    signal_across(monkeypatch, case, end)
    if loses_redis == "after":
        redis_server.client.flushall()
    assert case.status().unread_signals == 1 and reported(case) == [{"count": 1}]
    assert json.loads(site.cli("status", "x", "--json").stdout)["unread_signals"] == 1
    site.worker("--on-attention", "app:tell")
    eventually(lambda: site.ledger == ["x completed 1 unread_signals"])
    assert "ended with unread signals" in site.output and len(reported(case)) == 1
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    shown = site.cli("ls", "--reason", "unread_signals").stdout
    assert "for <EMAIL_1>" in shown and "ana@" not in shown + site.output


def test_the_hook_hears_of_each_failure_once_whatever_is_lost(site, redis_server):
    def told():
        cache = case._cache
        eventually(lambda: cache.index.is_whole(cache.identity()) and not cache.gauges.untold())
        return site.ledger

    site.write(APP)
    worker, case = site.worker(), site.client.start("ticket", id="x")
    site.client.start("ticket", id="fine").signal("end")
    case.signal("end", "failed")
    reaches(case, "failed")
    stop(worker)
    redis_server.client.flushall()
    site.worker("--on-attention", "app:raises")
    assert told() == ["x failed 0 KeyError"]
    redis_server.client.flushall()
    assert told() == ["x failed 0 KeyError"]
    case.retry()
    eventually(lambda: case._cache.state(case.ref) == "failed")
    assert told() == ["x failed 0 KeyError"] * 2


@agent
async def account():
    seen = []
    await checkpoint(milestone="opened")
    while (signal := await receive_any("a", "b", "close")).name != "close":
        seen.append(signal.value)
    return seen


@agent
async def journalled_account():
    async def read():
        seen = []
        while (signal := await receive_any("a", "b", "close")).name != "close":
            seen.append(signal.value)
        return seen

    await checkpoint(milestone="opened")
    return await read()


@pytest.mark.parametrize("main", [account, journalled_account])
@pytest.mark.parametrize("signals", ["redeliver", "drop"])
def test_a_rollback_across_signals_is_told_what_to_do_with_them(hibernate_env, main, signals):
    case, values = hibernate_env.client.start(main), [f"{n}" * 5000 for n in range(35)]
    for number, value in enumerate(values):
        case.signal("aab"[number % 3], value, dedupe_key=str(number))
        hibernate_env.run_until_idle()
    case.pause()
    case.signal("b", "waiting")
    hibernate_env.run_until_idle()
    before = case.checkpoints()
    with pytest.raises(WrongState, match=r"35 signals \('a', 'b'\)"):
        case.rollback("opened")
    with pytest.raises(hibernate.BadArgument):
        case.rollback("opened", signals="keep")
    assert case.checkpoints() == before
    case.rollback("opened", signals=signals)
    case.rollback("opened")  # It has received none since the last.
    case.signal("a", values[0], dedupe_key="0")
    case.resume()
    hibernate_env.run_until_idle()
    case.rollback("opened", signals="redeliver")
    case.signal("close")
    assert case.result() == [*values * (signals == "redeliver"), "waiting"]


def test_only_signals_received_after_the_checkpoint_come_again(hibernate_env):
    @agent
    async def main():
        first = await receive("b")
        await checkpoint(milestone="middle")
        return first, await receive("a"), await receive("b"), await receive("close")

    case = hibernate_env.client.start(main)
    for name, value in [("a", 1), ("b", 2), ("b", 3)]:
        case.signal(name, value)
    hibernate_env.run_until_idle()
    case.rollback("middle", signals="redeliver")
    case.signal("close", 4)
    assert case.result() == (2, 1, 3, 4) and case.status().unread_signals == 0


def test_a_long_signal_is_cut_once_no_checkpoint_can_need_it(hibernate_env):
    @agent
    async def main():
        await checkpoint(milestone="mark")
        while True:
            if await receive("next") == "move":
                await checkpoint(milestone="mark")

    def is_kept_after(value):
        for one in (value, *[None] * 20):
            case.signal("next", one)
            hibernate_env.run_until_idle()
        return bool(case._stored.inbox.read(1).value)

    case = hibernate_env.client.start(main)
    assert [is_kept_after("x" * 5000), is_kept_after("move"), is_kept_after(None)] == [True, False, False]


def test_a_signal_that_format_1_cut_to_a_stub_is_not_redelivered(site):
    site.write(APP)
    site.worker()
    case = site.client.start("ledger", id="y")
    case.signal("a", 1)
    eventually(lambda: site.ledger == ["1"] and case.status().state == "hibernated")
    assert site.cli("rollback", "y", "opened", "--signals", "redeliver").returncode == 0
    eventually(lambda: site.ledger == ["1", "1"] and case.status().state == "hibernated")
    letter = case._stored.inbox.read(1)
    case._stored.inbox.cut_to_stub(1, letter.message, letter.etag)
    before = case.checkpoints()
    with pytest.raises(WrongState, match="no longer has the value"):
        case.rollback("opened", signals="redeliver")
    assert case.checkpoints() == before
