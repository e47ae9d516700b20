"""Every Python block in the README and the docs is run: here, or by a test that `ELSEWHERE` names."""

import asyncio
import importlib.util
import json
import re
import shlex
import sys
import textwrap
import uuid
from datetime import UTC, date, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock
from zoneinfo import ZoneInfo

import httpx
import pytest
import rq

import hibernate
from hibernate.api import registry
from hibernate.redact.redactor import Redactor
from hibernate.testing.harness.polling import eventually
from support.manual import PAGES, ROOT, blocks
from support.servers import require
from support.site import reaches

# For each page, how many blocks another test runs, because they need its servers or stand-ins.
ELSEWHERE = {
    "README.md": (2, "test_the_readme_example_runs"),
    "docs/how-to/add-redaction-rules.md": (3, "test_the_manuals_examples_work"),
    "docs/how-to/adk.md": (1, "test_the_code_in_the_docs_runs"),
    "docs/how-to/collect-telemetry.md": (2, "test_the_example_and_the_pages_code_run"),
    "docs/how-to/keep-notes.md": (3, "test_the_examples_in_the_docs_run"),
    "docs/how-to/langgraph.md": (1, "test_the_code_in_the_docs_runs"),
    "docs/how-to/openai-agents.md": (1, "test_the_page_runs"),
    "docs/how-to/pydantic-ai.md": (1, "test_the_page_runs"),
    "docs/how-to/run-a-soak-test.md": (2, "test_the_scenario_in_the_manual_passes"),
    "docs/how-to/search-notes.md": (1, "test_the_examples_in_the_docs_run"),
    "docs/how-to/test-an-agent.md": (2, "test_the_examples_pass_with_no_server"),
    "docs/how-to/use-the-http-api.md": (1, "test_the_manuals_curl_examples_work"),
    "docs/tutorial.md": (5, "test_the_tutorial_quotes_the_program"),
}
RUN_HERE = set()
IMPORTS = "import asyncio, json, uuid\nfrom datetime import timedelta\nimport hibernate\n"


def python_blocks(page):
    return blocks(page, "python", "py", "python3", "pycon")


def runs(name, **markers):
    """Gives the test, under each keyword, the one block of the page that has that text in it."""
    page, found = f"docs/{name}.md", []
    for marker in markers.values():
        (block,) = [block for block in python_blocks(page) if marker in block]
        found.append(block)
        RUN_HERE.add((page, block))
    return pytest.mark.parametrize(list(markers), [found], ids=[name])


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_left_out(page):
    others = [block for block in python_blocks(page) if (page, block) not in RUN_HERE]
    count, _ = ELSEWHERE.get(page, (0, None))
    assert len(others) == count, others


def test_each_test_that_is_named_exists_and_names_its_page():
    sources = [path.read_text() for path in ROOT.glob("tests/**/test_*.py") if path != Path(__file__)]
    for page, (_, test) in ELSEWHERE.items():
        words = re.compile(Path(page).stem.replace("-", "[-_]"))
        assert any(f"def {test}" in source and words.search(source) for source in sources), page


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports sources as one module, with stand-ins for the names that the reader would supply."""

    def load(*sources, **stand_ins):
        path = tmp_path / f"{uuid.uuid4().hex}.py"
        path.write_text("\n".join([IMPORTS, *sources]))
        spec = importlib.util.spec_from_file_location("page", path)
        module = importlib.util.module_from_spec(spec)
        vars(module).update(stand_ins)
        monkeypatch.setitem(sys.modules, "page", module)
        spec.loader.exec_module(module)
        return module

    yield load
    for key, modules in list(registry._definitions.items()):  # Other tests' agents have the same names.
        if modules.pop("page", None) and not modules:
            del registry._definitions[key]


def agent(*parts):
    return "@hibernate.agent\nasync def main():\n" + textwrap.indent("\n".join(parts), "    ") + "\n"


def tool(name, result="None", effect="once"):
    """One that adds its arguments to `calls`."""
    body = f"    calls.append(args)\n    return {result}\n"
    return f"@hibernate.tool(effect={effect!r})\ndef {name}(*args):\n{body}"


def started(env, *start):
    case = env.client.start(*start)
    env.run_until_idle()
    return case


@runs("quickstart", support="# support.py", decide="# decide.py")
def test_the_quickstart_from_top_to_bottom(bare_site, support, decide):
    require("redis-server")
    for name, source in {"support": support, "decide": decide}.items():
        (bare_site.folder / f"{name}.py").write_text(source)
    lines = "".join(blocks("docs/quickstart.md", "sh")).splitlines()
    _, work, start, inspect, run_decide, log = (shlex.split(line, comments=True)[1:] for line in lines)
    (shown,) = blocks("docs/quickstart.md", "")

    worker = bare_site.spawn(sys.executable, "-B", "-m", "hibernate", *work)
    assert bare_site.cli(*start).returncode == 0
    eventually(lambda: "hibernated" in bare_site.cli(*inspect).stdout)
    assert set(shown.splitlines()) - set(bare_site.cli(*inspect).stdout.splitlines()) == {"  ..."}
    worker.kill()
    bare_site.spawn(sys.executable, "-B", "-m", "hibernate", *work)
    assert bare_site.python(*run_decide).stdout == "refunded 4900 cents\n"
    assert (bare_site.folder / "refunds.txt").read_text() == "INV-1042 4900\n"
    assert "find_invoice" in bare_site.cli(*log).stdout


@runs("how-to/start-agents", code="# hello.py")
def test_a_script_runs_an_agent_with_no_worker(bare_site, code):
    (bare_site.folder / "hello.py").write_text(code)
    assert bare_site.python("hello.py").stdout == "Hello, Ada\n"


@runs("how-to/start-agents", code="client.start")
def test_a_start_can_be_repeated_and_found_by_its_tag(hibernate_env, load, code):
    load("@hibernate.agent\nasync def dispute(invoice):\n    return invoice\n")
    exec(code * 2, {"client": hibernate_env.client})
    (case,) = hibernate_env.client.list(tags={"region": "eu"})
    assert (case.id, case.result()) == ("crm:4711", "INV-1042")


@runs("how-to/write-an-agent", code="def ask_until_answered", start="client.start")
def test_an_application_starts_and_signals_an_agent(hibernate_env, load, capsys, code, start):
    load(tool("send_reminder"), code, calls=[])
    exec(start, {"hibernate": hibernate})
    assert capsys.readouterr().out == "Ada chose pro\n"


@runs("how-to/write-an-agent", code="def ask_until_answered")
def test_a_helper_waits(hibernate_env, load, code):
    page = load(tool("send_reminder"), code, calls=[])
    case = started(hibernate_env, page.onboard, "Ada")
    hibernate_env.advance(timedelta(days=7))
    case.signal("answer", "pro")
    assert (case.result(), len(page.calls)) == ("Ada chose pro", 3)


@runs("how-to/write-an-agent", code="@hibernate.resource")
def test_a_resource_is_held_across_a_sleep(hibernate_env, load, code):
    main = agent("client = await http()", "await hibernate.sleep(60)", "return client is await http()")
    assert started(hibernate_env, load(code, main, httpx=httpx).main).result() is True


@runs("how-to/run-tasks-at-once", code="def survey")
def test_tasks_under_a_semaphore_go_on_after_a_crash(hibernate_env, load, code):
    tools = tool("download", "args[0]", "idempotent"), tool("ask_model", "args[0] * 2", "read")
    page = load(*tools, code, calls=[])
    hibernate_env.crash(page.ask_model)
    urls = list("abcdefghijkl")
    assert started(hibernate_env, page.survey, urls).result() == [url * 2 for url in urls]


@runs("how-to/run-tasks-at-once", code="def remind_daily")
def test_a_background_task_hibernates(hibernate_env, load, code):
    page = load(tool("send_reminder"), code, calls=[])
    paying, silent = (started(hibernate_env, page.collect, name) for name in ("ada", "bob"))
    hibernate_env.advance(timedelta(days=3, hours=1))
    assert (paying.status().state, paying.status().journal) == ("hibernated", None)
    paying.signal("payment", "paid")
    assert (paying.result(), silent.result()) == ("paid", "unpaid")
    assert page.calls.count(("ada",)) == 3


@runs("how-to/run-tasks-at-once", code="def chat")
def test_a_new_message_interrupts_the_model(hibernate_env, load, code):
    async def ask_model(text):
        if text == "slow":
            case.signal("message", "quick")
            await asyncio.sleep(30)
        return text.upper()

    page = load(tool("ask_model", effect="read"), code)
    hibernate_env.mock(page.ask_model, ask_model)
    case = started(hibernate_env, page.chat)
    for text in ("slow", ""):
        case.signal("message", text)
        hibernate_env.advance(60)
    assert [event.value for event in case.events()] == ["QUICK"]


@runs("reference/syntax", code="add_package")
def test_an_added_packages_helper_is_saved(hibernate_env, load, tmp_path, monkeypatch, code):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "acme_helpers.py").write_text(f"{IMPORTS}async def ask():\n    await hibernate.receive('go')\n")
    monkeypatch.syspath_prepend(folder)
    page = load("import acme_helpers", code, agent("await acme_helpers.ask()"))
    status = started(hibernate_env, page.main).status()
    assert (status.waiting_for, status.journal) == (["go"], None)


@runs("how-to/write-tools", code="def find_refund")
@pytest.mark.parametrize("when", ["before", "after"])
def test_reconcile_settles_a_crash(hibernate_env, load, code, when):
    paid = []
    billing = SimpleNamespace(
        refund=lambda invoice, cents, reference: paid.append(reference) or "re_1",
        find=lambda reference: "re_1" if reference in paid else None,
    )
    page = load(code, agent("return await refund('INV-1', 49)"), billing=billing)
    hibernate_env.crash(page.refund, when)
    assert (started(hibernate_env, page.main).result(), len(paid)) == ("re_1", 1)


@runs("how-to/write-tools", code="def ask_model")
def test_a_model_is_asked_once_for_each_message(hibernate_env, load, code):
    reply = SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content="Noted."))])
    create = AsyncMock(return_value=reply)
    openai = Mock(**{"AsyncOpenAI.return_value.chat.completions.create": create})
    case = started(hibernate_env, load(code, openai=openai, MODEL_NAME="small").chat)
    for text in ("Hello", "Goodbye", ""):
        case.signal("message", text)
        hibernate_env.run_until_idle()
    assert [message["content"] for message in case.result()] == ["Hello", "Noted.", "Goodbye", "Noted."]
    assert create.await_count == 2


@runs("how-to/write-tools", code="not_done_on")
def test_a_listed_error_is_retried(hibernate_env, load, code):
    page = load(code, agent("return await charge('ada', 49)"), CardDeclined=KeyError)
    hibernate_env.mock(page.charge, Mock(side_effect=[KeyError, KeyError, "charged"]))
    assert started(hibernate_env, page.main).result() == "charged"


@runs("how-to/retry-a-tool", policy="hibernate.Retry(", named="RetryAfter")
def test_retries(hibernate_env, load, policy, named):
    complete = AsyncMock(side_effect=[KeyError, KeyError, "order"])
    warehouse = Mock(is_open=Mock(side_effect=[False, True]), ship=str.upper)
    stand_ins = {"RateLimitError": KeyError, "complete": complete, "warehouse": warehouse}
    page, began = (
        load(policy, named, agent("return await ship(await model(''))"), **stand_ins),
        hibernate_env.now,
    )
    assert started(hibernate_env, page.main).result() == "ORDER"
    assert hibernate_env.now - began > timedelta(hours=8)


@runs("how-to/ask-an-agent", serve="receive_request", ask="case.ask")
def test_requests(hibernate_env, load, capsys, serve, ask):
    exec(ask, names := {"client": hibernate_env.client, "counter": load(serve).counter})
    assert capsys.readouterr().out == "2\n{'total': 2}\n"
    with pytest.raises(ValueError, match="Only add"):
        names["case"].ask("add", -1)


@runs("how-to/call-tools-from-tools", code="call_sync")
def test_an_outer_tool_that_runs_again_repeats_no_refund(hibernate_env, load, code):
    page = load(tool("refund", "'re_1'"), code, agent("return await refund_order(['A', 'B'])"), calls=[])
    hibernate_env.crash(page.refund_order)
    assert (started(hibernate_env, page.main).result(), len(page.calls)) == (["re_1", "re_1"], 2)


@runs("how-to/write-tools", code="case.resolve")
def test_each_answer_for_an_unknown_outcome(hibernate_env, load, code):
    main = agent("try: return await refund()", "except KeyError: return 'declined'")
    page, outcomes = load(tool("refund", "'again'"), main, calls=[]), []
    for line in code.splitlines():
        hibernate_env.crash(page.refund)
        case = started(hibernate_env, page.main)
        (call,) = case.status().pending_calls
        exec(line, {"case": case, "call": call, "hibernate": hibernate, "CardDeclined": KeyError})
        hibernate_env.run_until_idle()
        outcomes.append(case.result() if case.status().state == "completed" else case.status().state)
    assert outcomes == ["re_1042", "again", "declined", "needs_attention"]


@runs("how-to/ask-a-person", declare="approval=lambda", answer="case.approve")
def test_approvals(hibernate_env, load, declare, answer):
    calls = "*(refund('INV-1', cents) for cents in (1, 20_000, 90_000))"
    main = agent(f"return list(map(type, await asyncio.gather({calls}, return_exceptions=True)))")
    case = started(hibernate_env, load(declare, main).main)
    assert len(case.status().waiting_for) == 2
    exec(answer, {"case": case})
    assert case.result() == [type(None), type(None), hibernate.Denied]


@runs("how-to/run-long-tools", code="save_progress")
def test_a_second_attempt_goes_on_from_its_progress(hibernate_env, load, code):
    page = load(code, agent("await export(3)"), upload=Mock())
    hibernate_env.crash(page.export)
    started(hibernate_env, page.main).result()
    assert [call.args for call in page.upload.mock_calls] == [(0,), (1,), (2,)]


@runs("how-to/set-timers", code="hibernate.Cron")
def test_timers(hibernate_env, load, code):
    start = hibernate_env.now
    end = started(hibernate_env, load(agent(code, "return hibernate.now()")).main).result()
    assert end - start >= timedelta(days=3, hours=2)
    assert f"{end.astimezone(ZoneInfo('America/New_York')):%H:%M}" == "09:30"


@runs("how-to/send-signals", receive="receive_any", send="dedupe_key=webhook")
def test_signals(hibernate_env, load, receive, send):
    case = started(hibernate_env, load(agent(receive, "return name, value")).main)
    exec(send, {"case": case, "invoice": "INV-1", "webhook_event_id": "evt_1"})
    assert case.result() == ("payment", "INV-1")


@runs("how-to/spawn-children", code="hibernate.spawn")
def test_children(hibernate_env, load, code):
    child = "@hibernate.agent\nasync def research(topic):\n    return topic.upper()\n"
    page = load(child, agent(code, "return reports"), topics=["a", "b"])
    assert started(hibernate_env, page.main).result() == ["A", "B"]


@runs("how-to/cancel-or-pause", code="release_hold")
def test_clean_up_after_a_cancel(hibernate_env, load, code):
    page = load(tool("release_hold"), agent(code), calls=[], order=7)
    case = started(hibernate_env, page.main)
    case.cancel()
    hibernate_env.run_until_idle()
    assert (case.status().state, page.calls) == ("cancelled", [(7,)])


@runs("how-to/stream-events", emit="hibernate.emit", watch="case.events")
def test_events(hibernate_env, load, capsys, emit, watch):
    case = started(hibernate_env, load(agent(emit), text="Hello").main)
    exec(watch, {"case": case, "cursor": None})
    assert capsys.readouterr().out == "token Hello\n"


@runs("how-to/wake-from-rq", code="queue.enqueue")
def test_waking_from_rq(site, redis_server, code):
    site.write(agent("await hibernate.sleep(86400)", "await hibernate.receive('report')", "return 'woken'"))
    site.worker()
    case = site.client.start("main")
    reaches(case, "hibernated")
    queue = rq.Queue("hibernate", connection=redis_server.client, serializer=rq.serializers.JSONSerializer)
    exec(code, {"case": case, "queue": queue})
    assert case.result(timeout=60) == "woken"


@runs("how-to/set-quiet-hours", code="add_nightly")
def test_nightly_rules(hibernate_env, load, code):
    *calls, preview = code.splitlines()
    names = {"client": hibernate_env.client, "dispute": load(agent("pass")).main}
    names |= {"hibernate": hibernate, "date": date}
    exec("\n".join(calls), names)
    assert (names["rule"].agent, hibernate_env.client.list_nightly()) == ("main", [])
    hours = [
        (end.astimezone(UTC) - start.astimezone(UTC)).seconds / 3600 for start, end in eval(preview, names)
    ]
    assert hours == [7, 8, 8]


@runs("how-to/deploy-new-code", code="def to_cents")
def test_an_upgrade_carries_a_sleeper_across(hibernate_env, load, code):
    tools = tool("quote", "12.5", "read"), tool("refund", "args[1]")
    old = code.partition("@dispute.upgrade")[0].replace("version=2", "version=1").replace("cents", "euros")
    case = started(hibernate_env, load(*tools, old, calls=[]).dispute, "cus_42")
    load(*tools, code, calls=[])
    case.signal("approval")
    assert case.result() == 1250


@runs("how-to/deploy-new-code", code="def add_channel")
def test_a_plain_helper_is_upgraded(hibernate_env, load, code):
    old = "async def confirm(customer):\n    await hibernate.receive('confirmed')\n    return customer\n"
    main = agent("return await confirm('Ada')")
    case = started(hibernate_env, load(old, main).main)
    load(code, main)
    case.signal("confirmed")
    assert case.result() == "Ada confirmed by email"


@runs("how-to/restructure-code", code="def welcomed")
def test_a_flag_keeps_a_moved_step_from_being_made_twice(hibernate_env, load, code):
    head, _, rest = code.partition("    is_done = False\n")
    old = f"{head}    await send_email(customer, 'Welcome')\n{rest.splitlines()[0]}\n"
    source, calls = tool("send_email", "None"), []
    case = started(hibernate_env, load(source, old.replace("version=2", ""), calls=calls).onboard, "cus_42")
    load(source, code, calls=calls)
    case.signal("verified")
    assert case.result() is None and len(calls) == 1


@runs("how-to/set-up-alerts", code="# alerts.py")
def test_the_attention_hook_tells_someone(site, code):
    site.write(agent("await hibernate.escalate('Which?')"))
    site.write(f"import types\npager = types.SimpleNamespace(send=log)\n{code}", "alerts")
    site.worker("--on-attention", "alerts:page")
    case = site.client.start("main")
    eventually(lambda: site.ledger)
    assert site.ledger[0] == f"Agent {case.ref} needs attention: escalated"


@runs("how-to/roll-back", code="@book.compensate")
def test_a_rollback_compensates_once(hibernate_env, load, code):
    airline = Mock(**{"book.side_effect": ["first", "second"]})
    main = agent("await hibernate.checkpoint('new')", "await book('UA1')", "await hibernate.receive('go')")
    page = load(code, main, airline=airline)
    case = started(hibernate_env, page.main)
    hibernate_env.crash(page.unbook)
    case.rollback("new", compensate=True)
    hibernate_env.run_until_idle()
    assert [call[0] for call in airline.mock_calls] == ["book", "cancel", "is_cancelled", "book"]


@runs("how-to/ask-a-person", code="hibernate.escalate")
def test_an_escalation(hibernate_env, load, code):
    case = started(hibernate_env, load(agent(code, "return account")).main)
    case.resolve(case.status().pending_calls[0].id, result="acct_7")
    assert case.result() == "acct_7"


@runs("how-to/recover-from-errors", code="on_error=[")
def test_a_policy_ends_in_an_escalation(hibernate_env, load, code):
    page = load(code.replace("...", "raise KeyError(tried.append(topic))"), tried=[])
    case = started(hibernate_env, page.research, "tides")
    hibernate_env.advance(60)
    assert (case.status().state, len(page.tried)) == ("needs_attention", 3)


@runs("how-to/keep-files", code="def shell", outside="copy_files")
def test_workspace(hibernate_env, load, monkeypatch, tmp_path, capsys, code, outside):
    monkeypatch.chdir(tmp_path)
    case = hibernate_env.client.start(load("import subprocess", code).analyst)
    for command in ("echo one > report.txt", "echo two >> report.txt", "done"):
        case.signal("command", command)
    assert case.result() == "one\ntwo\n"
    exec(outside, {"case": case})
    assert capsys.readouterr().out == "['report.txt']\n"
    assert (tmp_path / "results/report.txt").read_text() == "one\ntwo\n"


@runs("how-to/keep-large-state", code="def download")
def test_large_state(hibernate_env, load, code):
    summarise = (
        "async def summarise(paper, earlier):\n    return f'{await paper.load()} after {len(earlier)}'\n"
    )
    web = SimpleNamespace(get=lambda url: SimpleNamespace(content=url.encode()))
    page = load(code, summarise, httpx=web)
    assert started(hibernate_env, page.review, ["a", "b"]).result() == "b'b' after 1"


@runs("how-to/fit-a-prompt", code="history.window")
def test_a_window(hibernate_env, load, code):
    async def ask_model(messages):
        return "It went well."

    definitions, _, call = code.rstrip().rpartition("\n")
    history = "history = hibernate.History({'role': 'user', 'content': f'{n} ' * 400} for n in range(60))"
    page = load(definitions, agent(history, call, "return prompt"), ask_model=ask_model)
    prompt = started(hibernate_env, page.main).result()
    assert sum(map(page.count, prompt)) <= 8000
    assert "It went well." in json.dumps(prompt[1])


@runs("how-to/track-a-plan", plan="hibernate.Plan(")
@runs("how-to/brief-the-model", brief="hibernate.briefing(")
def test_a_plan_and_its_briefing(hibernate_env, load, plan, brief):
    page = load(agent(plan, brief, "return text, proposal.status"), diff="+1", notes=hibernate.Notes("team"))
    case = started(hibernate_env, page.main)
    case.signal("review", {"ok": True, "by": "maria"})
    text, status = case.result()
    assert status == "accepted"
    assert re.match(r"Goal: Move billing.*\[planned\] Port invoices.*Keep the old ids", text, re.DOTALL)


@runs("how-to/add-redaction-rules", code="PresidioDetector")
def test_another_language(load, monkeypatch, tmp_path, code):
    pytest.importorskip("presidio_analyzer")
    spacy = pytest.importorskip("spacy")
    model = spacy.blank("sv")  # The real one is a download.
    model.add_pipe("entity_ruler").add_patterns([{"label": "PER", "pattern": "vinter"}])
    model.to_disk(tmp_path / "sv_core_news_md")
    monkeypatch.chdir(tmp_path)
    redactor = Redactor(rules=load(code).rules, withholds=False)
    assert redactor.text("det här är vinter") == "det här är <NAME_1>"


@runs("concepts/personal-data", code="detect(")
def test_detection_in_chinese(load, code):
    assert "assert detect(" in code
    load(code)


@runs("a-wake", code="def support")
def test_the_agent_whose_wake_is_followed(hibernate_env, load, code):
    case = hibernate_env.client.start(load(code).support)
    case.signal("order", 1042)
    hibernate_env.advance(1)
    assert case.status().waiting_for == ["order"]
    assert [entry.details["tool"] for entry in case.audit() if entry.event == "returned"] == ["refund"]


@runs("how-to/limit-calls", shared="concurrent=20", split="key=lambda")
def test_limits(hibernate_env, load, shared, split):
    body = "for _ in range(11):\n    await send('a', await model(''))"
    page, began = load(shared, split, agent(body), complete=AsyncMock(return_value="")), hibernate_env.now
    started(hibernate_env, page.main).result()
    assert (hibernate_env.now - began).seconds == 60


@runs("how-to/restart-an-agent", old="range(100)", new="version=2", reuse="if_ended")
def test_restarts(hibernate_env, load, old, new, reuse):
    names = {"client": hibernate_env.client, "inbox": load(old.replace("100", "2")).inbox, "event_id": "a"}
    exec(reuse, names)
    for value in (1, 2, 3):
        names["case"].signal("add", value)
    hibernate_env.run_until_idle()
    assert names["case"].published() == {"total": 6}
    load(new)
    names["case"].signal("add", 4)
    assert names["case"].result() == (10, "EUR")


@runs("how-to/schedule-agents", add="client.schedule")
def test_schedules(hibernate_env, load, add):
    page = load("@hibernate.agent\nasync def send_digest(team):\n    return team")
    exec(add, {"client": hibernate_env.client, "send_digest": page.send_digest})
    hibernate_env.advance(timedelta(days=7))
    assert hibernate_env.client.get(hibernate_env.client.schedules()[0].last_agent_id).result() == "sales"


@runs("how-to/share-resources", dying="alive=", threads="per_thread")
def test_resources(load, monkeypatch, tmp_path, dying, threads):
    monkeypatch.chdir(tmp_path)
    page = load("import sqlite3", dying, threads, launch=Mock)
    first = page.browser()
    first.is_connected.return_value = False
    assert page.browser() is not first and first.close.called
    assert page.database().execute("select 1").fetchone() == (1,)


@runs("how-to/ask-a-person", deadline="hibernate.Approval(")
def test_approval_deadlines(hibernate_env, load, deadline):
    page = load(deadline, agent("await refund('a', 20_000)"), post_to_chat=(posted := Mock()))
    with pytest.raises(hibernate.AgentFailed, match="denied by timeout"):
        started(hibernate_env, page.main).result()
    assert posted.call_count == 6


@runs("how-to/send-signals", validated="model=Order")
def test_validated_signals(hibernate_env, load, validated):
    case = started(hibernate_env, load("import pydantic", validated).ordering)
    case.signal("order", {"cents": "5"})
    assert case.result() == 5
