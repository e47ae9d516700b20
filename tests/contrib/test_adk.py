import asyncio
import json
import os
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hibernate
from hibernate.errors import StoreUnavailable
from support import scanning

pytest.importorskip("google.adk")

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from hibernate.contrib._adk import sessions as _sessions
from hibernate.contrib.adk import HibernateSessionService

ADA = "ada@example.com"


def at(session="s", user="u-1", app="shop"):
    return {"app_name": app, "user_id": user, "session_id": session}


def event(text="Hello.", state=None, **more):
    parts = [types.Part(text=text), types.Part.from_bytes(data=b"\xff\0", mime_type="image/png")]
    content, actions = types.Content(role="user", parts=parts), EventActions(state_delta=state or {})
    return Event(author="user", content=content, actions=actions, **more)


def create(state=None, **place):
    return asyncio.run(HibernateSessionService().create_session(**at(**place), state=state))


def get(**place):
    return asyncio.run(HibernateSessionService().get_session(**at(**place)))


def append(session, *events):
    return asyncio.run(HibernateSessionService().append_events(session, list(events)))


NAMES = st.sampled_from(["a", "b", "user:a", "user:b", "app:a", "temp:a"])
STATES = st.dictionaries(NAMES, st.sampled_from([None, 1, "text", [1.5], {"nested": {}}]), max_size=3)
PLACES = st.tuples(
    st.sampled_from(["s", " s", "t/%2F"]), st.sampled_from(["u", "u/s"]), st.sampled_from("aab")
)
STEPS = st.tuples(
    st.sampled_from(["create", "create", "append", "append", "append", "partial", "delete"]),
    PLACES,
    st.lists(STATES, min_size=1, max_size=2),
    st.none() | st.integers(0, 3),
)


@pytest.mark.parametrize("peer", ["memory", "sqlite"])
@settings(max_examples=8, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(STEPS, min_size=10, max_size=25))
def test_two_services_that_take_turns_agree_with_adks_own(site, peer, steps):
    prefix = uuid.uuid4().hex

    def seen(session):
        return session and (
            session.id,
            session.user_id,
            session.state,
            [one.model_dump() for one in session.events],
        )

    async def story(services):
        found = []
        for number, (kind, (id, user, app), states, most) in enumerate(steps):
            place, writer, reader = at(id, user, prefix + app), services[number % 2], services[1 - number % 2]
            owner = {"app_name": prefix + app, "user_id": user}
            if kind == "create":
                try:
                    found.append(seen(await writer.create_session(**place, state=states[0])))
                except AlreadyExistsError:
                    found.append("exists")
            elif kind == "delete":
                await writer.delete_session(**place)
            elif session := await reader.get_session(**place):
                stamps = [{"id": f"{number} {n}", "timestamp": 4e9 + number + n / 2} for n in range(2)]
                events = [
                    event("Hi.", dict(state), partial=kind == "partial", **stamp)
                    for state, stamp in zip(states, stamps, strict=False)
                ]
                found += [
                    [one.model_dump() for one in await writer.append_events(session, events)],
                    seen(session),
                ]
            for config in (None, GetSessionConfig(num_recent_events=most, after_timestamp=4e9 + number - 4)):
                found.append(seen(await reader.get_session(**place, config=config)))
            found.append(await reader.get_user_state(**owner))
            for wanted in (owner, {"app_name": prefix + app}):
                found.append(list(map(seen, (await reader.list_sessions(**wanted)).sessions)))
        return found

    theirs = InMemorySessionService() if peer == "memory" else SqliteSessionService(str(site.folder / prefix))
    ours = [HibernateSessionService(), HibernateSessionService()]
    assert asyncio.run(story(ours)) == asyncio.run(story([theirs, theirs]))


def test_a_stale_session_is_refused_and_left_as_it_was_even_when_the_times_are_equal(any_site):
    first, second = create(), get()
    append(first, event(timestamp=first.last_update_time))
    with pytest.raises(StaleSessionError):
        append(second, event(state={"a": 1, "user:a": 1, "temp:a": 1}))
    assert (second.state, second.events, get().state, len(get().events)) == ({}, [], {}, 1)
    through_json = Session.model_validate_json(first.model_dump_json())
    append(first, event())
    with pytest.raises(StaleSessionError):
        append(through_json, event())
    append(Session.model_validate_json(first.model_dump_json()), event())
    asyncio.run(HibernateSessionService().delete_session(**at()))
    with pytest.raises(SessionNotFoundError):
        append(first, event())


def test_tasks_that_share_one_session_are_not_stale_to_each_other_even_if_one_is_cancelled(site):
    async def main():
        service = HibernateSessionService()
        session = await service.create_session(**at())
        tasks = [asyncio.create_task(service.append_event(session, event(str(n)))) for n in range(5)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.gather(*tasks[1:])
        return session.events

    assert asyncio.run(main()) == get().events and len(get().events) == 5


def test_racing_processes_lose_no_update_to_a_session_and_no_key_of_shared_state(any_site):
    create({"count": 0})
    any_site.write(
        """
        from google.adk.errors import StaleSessionError
        from google.adk.events import Event, EventActions
        from hibernate.contrib.adk import HibernateSessionService

        async def count(writer):
            service, done = HibernateSessionService(), 0
            while done < 8:
                session = await service.get_session(app_name="shop", user_id="u-1", session_id="s")
                delta = {"count": session.state["count"] + 1, f"app:{writer} {done}": 1}
                event = Event(author="a", actions=EventActions(state_delta=delta))
                try:
                    await service.append_event(session, event)
                    done += 1
                except StaleSessionError:
                    log("stale")

        for writer in range(3):
            if os.fork() == 0:
                asyncio.run(count(writer))
                os._exit(0)
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        """
    )
    assert (done := any_site.python("app.py")).returncode == 0, done.stderr
    assert (get().state["count"], len(get().events), len(get().state)) == (24, 24, 25)
    assert "stale" in any_site.ledger


@pytest.mark.parametrize(
    "step",
    [
        "hibernate.contrib._adk.sessions.SharedView.change",
        "hibernate.contrib._adk.session_service.mark_shared",
    ],
)
def test_shared_state_gets_a_change_once_though_its_writer_was_cut_off(site, monkeypatch, step):
    def fail(*_, **__):
        raise StoreUnavailable("cut off")

    session, other = create(), create(session="other")
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(step, fail)
        append(session, event(state={"user:a": "old", "user:b": "old"}))
    if step.endswith("change"):
        assert get().state == {"user:a": "old", "user:b": "old"}
    append(other, event(state={"user:a": "new"}))
    assert get().state == {"user:a": "new", "user:b": "old"}


def test_shared_state_that_changes_often_stays_small(site, monkeypatch):
    monkeypatch.setattr(_sessions, "_MOST_ENTRIES", 4)
    session = create({"app:first": 1})
    for _ in range(30):
        append(session, event(state={"app:noise": (noise := os.urandom(10_000).hex())}))
    asyncio.run(HibernateSessionService().delete_session(**at()))
    assert create().state == {"app:first": 1, "app:noise": noise}
    assert sum(map(len, site.stored_bytes().values())) < 200_000


@pytest.mark.parametrize(("user", "subject"), [(ADA, ADA.title()), ("cus/7781", "cus/7781")])
def test_erasing_a_user_reaches_their_sessions_and_state_and_they_can_begin_again(
    site, redis_server, user, subject
):
    create({"app:motto": "Hello", "user:colour": "teal"}, user=user, session="one")
    append(session := create(user=user), event("Call +1 415 555 0132.", {"temp:note": "fleeting"}))
    create({"user:colour": "red"}, user="bob")
    shown = site.cli("inspect", f"session/shop/{user.replace('/', '%2F')}/s").stdout
    assert "ADK session session/shop/<" in shown and "Call <PHONE_1>." in shown
    readable = scanning.in_store() + scanning.in_redis(redis_server) + scanning.under_store_key(site)
    assert scanning.matches([user, user.replace("/", "%2F"), "555 0132"], readable) == []
    assert b"fleeting" not in readable + scanning.under_agents_keys(site)
    erased = json.loads(site.cli("erase", "--subject", subject, "--yes", "--json").stdout)["agents"]
    assert sorted(one["agent"] for one in erased) == ["ADK session", "ADK session", "ADK user state"]
    with pytest.raises(SessionNotFoundError):
        append(session, event())
    listed = asyncio.run(HibernateSessionService().list_sessions(app_name="shop")).sessions
    assert [one.state for one in listed] == [{"app:motto": "Hello", "user:colour": "red"}]
    assert create({"user:size": 9}, user=user).state == {"app:motto": "Hello", "user:size": 9}


def test_a_kind_that_may_not_be_kept_is_not_kept_even_sealed(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD")
    card = "4111 1111 1111 1111"
    append(create({"card": card}), event(f"It is {card}.", {"user:card": card}))
    assert get().state["user:card"].startswith("<CARD_")
    assert scanning.matches([card], scanning.under_agents_keys(site) + scanning.under_store_key(site)) == []


def test_an_id_past_the_limit_is_refused(site):
    with pytest.raises(hibernate.BadArgument, match="1024"):
        create(user="u" * 2000)
