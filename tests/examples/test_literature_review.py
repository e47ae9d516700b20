import importlib
from datetime import timedelta

import pytest

import hibernate


@pytest.mark.slow
def test_three_weeks_and_200_mb_stay_within_budget_and_recall_the_first_day(hibernate_env, importable):
    example, stand_ins = map(importlib.import_module, ("literature_review", "stand_ins"))
    prompts, fetched, fetch = [], [], example.fetch.function

    def complete(messages):
        prompts.append((hibernate.now(), messages))
        return stand_ins.model(messages)

    def fetch_and_weigh(id):
        fetched.append((id, (paper := fetch(id)).size))
        return paper

    hibernate_env.mock(example.complete, complete)
    hibernate_env.mock(example.fetch, fetch_and_weigh)
    hibernate_env.timeout, question = 120, "What did cold storage do to capacity?"
    hibernate_env.advance(hibernate.Cron("0 9 * * *", "UTC").next_after(hibernate_env.now))
    start, case = hibernate_env.now, hibernate_env.client.start(example.review, "battery ageing", question)
    for day in range(20):
        hibernate_env.advance(start + timedelta(days=day, hours=15))
        status = case.status()
        assert (status.state, status.wake_at) == ("hibernated", start + timedelta(days=day + 1))
        if day == 10:
            hibernate_env.crash(example.find_paper)
    result = case.result()

    (fact,) = (passage[4:] for passage in stand_ins.download("paper-0")[1] if "finding" in passage)
    assert "cold storage changed capacity" in fact
    assert (result["answer"], result["source"]) == (f"The {fact}", "paper-0")
    assert result["evidence"].startswith(f"Our {fact}")
    asked_at, (*window, briefing, _) = prompts[-1]
    assert (asked_at - start).days == 20
    assert fact not in str(window)
    recalled = [line for line in briefing["content"].splitlines() if line.startswith("- paper-")]
    best, *others = (
        stand_ins.embed([line.split(" (")[0] for line in recalled]) @ stand_ins.embed([question])[0]
    )
    assert best > max(others) + 0.05  # It does not win a tie by chance.
    assert f"{fact} (review:battery ageing, from paper-0, 20 days 2 hours old)" in briefing["content"]
    assert "Last slept for 1 hour" in briefing["content"]

    assert len(fetched) == len(dict(fetched)) == 63
    assert sum(size for _, size in fetched) > 200 * 2**20
    assert sum(entry.event == "waiting" for entry in case.audit()) == 63 + 20
    assert max(sum(map(example.count, messages)) for _, messages in prompts) <= 2000
    summarised = [str(messages) for _, messages in prompts if messages[-1]["content"].startswith("Summarise")]
    assert 10 < len(summarised) == len(set(summarised)) < 32
