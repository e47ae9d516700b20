"""Evidence that a checker could wrongly pass, or wrongly fail."""

import random
from unittest.mock import Mock

import pytest

import hibernate
from hibernate.client.status import Status
from hibernate.errors import AgentNotFound, BadArgument, StoreUnavailable, WrongState
from hibernate.model.head import Tombstone
from hibernate.testing.soak import checks, creep
from hibernate.testing.soak import run as running
from hibernate.testing.soak.evidence import Evidence
from hibernate.testing.soak.findings import RunEvidence
from hibernate.testing.soak.options import Options
from hibernate.testing.soak.planning import find_scenario, plan_cases
from hibernate.testing.soak.run import Plan
from hibernate.testing.soak.scenario import Scenario
from hibernate.testing.soak.senders import Senders
from hibernate.testing.soak.survey import Survey

MINUTE, DAY = 60_000, 86_400_000
LAST = 12 * DAY
OPTIONS = Options(10, 1, 1, False, "", "folder")


@hibernate.agent
async def soaked_briefly(): ...


def planned(script):
    scenario = Scenario([script])
    return Plan(OPTIONS, scenario, plan_cases(scenario, OPTIONS), 0)


def ended(day):
    return {"state": "completed", "result": "done", "at_ms": day * DAY, "ended_ms": day * DAY}


def waiting(wake_at_ms=None, reason=None):
    return {"state": "hibernated", "wake_at_ms": wake_at_ms, "reason": reason, "at_ms": LAST}


@pytest.fixture
def observed(tmp_path_factory):
    plan = planned(lambda case: case.start(soaked_briefly))

    def make(outcome, effects=(), sent=(), children=()):
        evidence = Evidence(folder := tmp_path_factory.mktemp("run"))
        if outcome:
            evidence.outcomes.append(**{"case": 0, "agent": "a", "reason": None, **outcome})
        for at_ms in effects:
            evidence.ledger.append(case=0, agent="a", tool="pay", effect="once", key=str(at_ms), at_ms=at_ms)
        for at_ms, answer in sent:
            evidence.sent.append(case=0, step=1, action="signal", answer=answer, at_ms=at_ms)
        for number, child in enumerate(children):
            evidence.children.append(**{"case": 0, "agent": f"child-{number}", "reason": None, **child})
        return RunEvidence("faults", plan, folder)

    return make


@pytest.mark.parametrize(
    ("waiter", "day", "count"),
    [(waiting(LAST + DAY), 3, 1), (waiting(), 11.9, 1), (waiting(LAST + MINUTE), 11.9, 0)],
)
def test_a_timer_excuses_an_agent_that_ends_in_one_run_only_if_it_is_just_behind(
    observed, waiter, day, count
):
    behind, ahead = observed(waiter), observed(ended(day))
    assert len(checks.stuck(behind, ahead).breaches) == count
    assert len(checks.results(ahead, behind).breaches) == count


def test_a_case_of_which_nothing_is_known_is_stuck(observed):
    (breach,) = checks.stuck(observed(None), observed(ended(1))).breaches
    assert "never started" in breach.message


@pytest.mark.parametrize(
    ("ours", "theirs", "period", "count"),
    [
        (waiting(LAST + DAY), waiting(LAST + DAY), DAY, 1),
        (waiting(), waiting(), DAY, 1),
        (waiting(LAST + DAY), waiting(LAST + MINUTE), DAY, 0),
        (waiting(LAST + DAY, "nightly"), waiting(LAST + DAY, "nightly"), DAY, 0),
        (waiting(LAST + MINUTE), waiting(LAST + MINUTE), 5 * MINUTE, 0),
    ],
)
def test_the_effects_of_an_endless_agent_are_counted_unless_lateness_changes_them(
    observed, ours, theirs, period, count
):
    times = range(0, 10 * period, period)
    assert len(checks.effects(observed(ours, times[1:]), observed(theirs, times)).breaches) == count
    assert not checks.effects(observed(ours, times), observed(theirs, times)).breaches


def test_an_effect_made_after_the_last_look_at_a_cron_is_not_counted(observed):
    rests = waiting(LAST + 1)
    assert not checks.effects(observed(rests, [DAY, LAST + 2]), observed(rests, [DAY])).breaches


@pytest.mark.parametrize(("patience_seconds", "state"), [(60, "hibernated"), (0, "running")])
def test_a_child_whose_timer_fires_at_the_very_end_is_given_time_to_rest(
    tmp_path, monkeypatch, patience_seconds, state
):
    monkeypatch.setattr("hibernate.testing.soak.survey.open_cache", Mock())
    child = Mock(id="child")
    child.status.side_effect = [
        Status(one, None, [], None, None, []) for one in ("running", "ready", "hibernated")
    ]
    site = Mock(evidence=Evidence(tmp_path), shared=Mock(now_ms=lambda: 0))
    site.client.list.return_value = [child]
    site.backend.agent.return_value = Mock(read_head=lambda: None)
    Survey(site, []).describe_the_rest(set(), patience_seconds)
    assert [one["state"] for one in site.evidence.children.read()] == [state]


@pytest.mark.parametrize(("head", "states"), [(Tombstone(at_ms=0), []), (None, ["lost"])])
def test_a_child_that_expires_just_after_it_is_listed_is_not_lost(tmp_path, monkeypatch, head, states):
    monkeypatch.setattr("hibernate.testing.soak.survey.open_cache", Mock())
    stored = Mock(read_head=lambda: None, read_summary_or_tombstone=lambda: (head, None))
    child = Mock(id="child", status=Mock(side_effect=AgentNotFound("It is gone.")))
    site = Mock(evidence=Evidence(tmp_path), shared=Mock(now_ms=lambda: 0))
    site.client.list.return_value = [child]
    site.backend.agent.return_value = stored
    Survey(site, []).collect_children()
    assert [one["state"] for one in site.evidence.children.read()] == states


@pytest.mark.parametrize(
    ("step_ms", "yardstick_ms", "count"), [(40, 30, 1), (40, 90, 0), (200, 90, 1), (25, 5, 0)]
)
def test_steps_may_slow_as_much_as_the_machine_does(tmp_path, step_ms, yardstick_ms, count):
    evidence = Evidence(tmp_path)
    for at_ms, step, yardstick in [(0, 10, 30), (OPTIONS.span_ms, step_ms, yardstick_ms)] * 20:
        evidence.steps.append(at_ms=at_ms, effect=True, ms=step)
        evidence.samples.append(at_ms=at_ms, yardstick_ms=yardstick)
    run = RunEvidence("faults", planned(lambda case: case.start(soaked_briefly)), tmp_path)
    assert len(creep.step_time(run, run).breaches) == count


def failed_child(is_detached=True):
    return {"state": "failed", "is_detached": is_detached}


@pytest.mark.parametrize(
    ("parent", "ours", "theirs", "count"),
    [
        (ended(1), [failed_child(False)], [], 1),
        (ended(1), [failed_child()] * 2, [failed_child()], 2),
        (ended(1), [failed_child()], [failed_child()], 0),  # The run with no faults tells of it.
        (waiting(), [failed_child(False)], [], 0),
        (waiting(), [failed_child()], [], 1),
        (ended(1), [waiting()], [], 1),
        (ended(1), [waiting()], [waiting()], 0),
        (ended(1), [waiting(LAST + DAY)], [], 0),
        (ended(1), [waiting(LAST - DAY)], [waiting(LAST + DAY)], 1),
    ],
)
def test_a_child_may_not_fail_unseen_wait_only_with_faults_or_lose_its_timer(
    observed, parent, ours, theirs, count
):
    run, reference = observed(parent, children=ours), observed(parent, children=theirs)
    checkers = checks.results, checks.stuck, checks.timers
    assert sum(len(check(run, reference).breaches) for check in checkers) == count


@pytest.mark.parametrize("answer", ["AgentFinished", "AgentNotFound"])
@pytest.mark.parametrize(("outcome", "count"), [(ended(1), 0), (ended(3), 1), (waiting(), 1)])
def test_only_an_agent_that_has_ended_may_refuse_a_signal(observed, answer, outcome, count):
    run = observed(outcome, sent=[(2 * DAY, answer)])
    assert len(checks.signals(run, run).breaches) == count


def test_a_case_that_would_never_start_is_refused():
    def late(case):
        case.wait(2 * case.span)
        case.start(soaked_briefly)

    with pytest.raises(BadArgument, match=r"would start on day 20\.0"):
        planned(late)


def test_a_lone_agent_is_started_all_through_the_soak():
    cases = plan_cases(find_scenario(f"{__name__}:soaked_briefly"), Options(3, 100, 1, False, "", "folder"))
    assert {case._steps[0].seconds // 86_400 for case in cases} == {0, 1, 2}


def test_a_start_that_is_repeated_after_its_agent_has_expired_may_be_refused(tmp_path):
    def script(case):
        case.start(soaked_briefly)
        case.wait(2 * 86_400)
        case.signal("go")

    site = Mock(evidence=Evidence(tmp_path))
    chance = Mock(random.Random, randrange=lambda _: 0)
    chance.random.side_effect = [0, 1, 1, 0]  # Repeat the start, not at once, but after the signal.
    senders = Senders(site, planned(script).cases, 0, chance)
    senders._deliver = deliver = Mock(side_effect=[True, True, WrongState("It has expired.")])
    for site.shared.now_ms.return_value in (0, 2 * DAY):
        senders.send_due(LAST)
    assert [call.args[0].action for call in deliver.call_args_list] == ["start", "signal", "start"]


def test_a_run_whose_senders_never_get_through_ends_as_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_STALL_SECONDS", 0)
    monkeypatch.setattr(running, "WorkerPool", Mock())
    monkeypatch.setattr(running, "ClockSkipper", Mock())
    monkeypatch.setattr(running, "Survey", lambda *_: Mock(ended={}))
    site = Mock(
        folder=tmp_path, evidence=Evidence(tmp_path), shared=Mock(last_ms=0, real_seconds=0, now_ms=lambda: 0)
    )
    site.client.start.side_effect = StoreUnavailable("It is down for good.")
    plan = planned(lambda case: case.start(soaked_briefly))
    monkeypatch.setattr("hibernate.testing.soak.senders.Handle", Mock())
    running.Run(site, plan, has_faults=False).carry_out(lambda progress: None)
    run = RunEvidence("reference", plan, tmp_path)
    assert ["neither came to rest" in one.message for one in checks.stuck(run, run).breaches] == [True, False]


def test_a_stopped_child_that_no_parent_awaits_and_a_step_never_sent_are_told(bare_site, soak):
    agents = """
    @hibernate.agent
    async def child():
        await hibernate.sleep(7200)

    @hibernate.agent
    async def parent():
        await hibernate.spawn(child, id="orphan", detached=True)
    """
    bare_site.write(agents, "agents")
    (bare_site.folder / "next").mkdir()
    bare_site.write(agents.replace("sleep(7200)", "receive('go')"), "next/agents")
    bare_site.write("""
    from hibernate.testing import Scenario
    from agents import parent

    def script(case):
        case.start(parent)
        case.wait(30 * 86_400)
        case.signal("late")

    scenario = Scenario([script], deploy="next")
    """)
    verdict = soak("--scenario", "app:scenario", "--days", "0.1", "--agents", "1", "--store", "folder")
    assert verdict["unsent"] == 1
    assert [(one["check"], one["run"]) for one in verdict["violations"]] == [
        ("stuck", "faults"),
        ("stuck", "reference"),
    ]
    assert "orphan was left needs_attention" in verdict["violations"][0]["message"]
