import ast
import re
import threading
from pathlib import Path

import pytest

import hibernate
from hibernate import log
from hibernate.scheduler.loop import _repeat

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/reference/telemetry.md").read_text()
FIELDS = ["hibernate_event", "hibernate_ref", "hibernate_agent", "hibernate_error", "hibernate_reason"]
SOURCES = [path for room in ("hibernate", "scheduler", "workers") for path in (ROOT / room).rglob("*.py")]


def log_calls():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and re.fullmatch(
                r"log\.(info|warning|error)", ast.unparse(node.func)
            ):
                yield node


def test_the_page_lists_every_event_with_its_level():
    rows = re.findall(r"^\| (`.*`) \| (INFO|WARNING|ERROR) \|", PAGE, re.MULTILINE)
    listed = {(event, level) for events, level in rows for event in re.findall(r"\w+", events)}
    assert {(call.args[0].value, call.func.attr.upper()) for call in log_calls()} == listed


def test_every_message_is_a_template_whose_values_are_given():
    for call in log_calls():
        _, message = call.args
        given = {"ref", "agent", *(keyword.arg for keyword in call.keywords)}
        given |= {"problem", "where"} if "error" in given else set()
        assert not isinstance(message, ast.JoinedStr)
        assert set(re.findall(r"%\((\w+)\)", ast.unparse(message))) <= given, ast.unparse(call)


def test_nothing_logs_by_another_way():
    pattern = re.compile(
        r"getLogger\(\s*(\"hibernate|__name__|\))|\blogg(er|ing)\.(debug|info|warn|error|exc)"
    )
    assert [path.name for path in SOURCES if pattern.search(path.read_text())] == ["log.py"]


def test_every_record_has_the_documented_fields_and_its_callers_line(caplog):
    log.warning("no_redis", "None.")
    (record,) = caplog.records
    assert [name for name in vars(record) if name.startswith("hibernate_")] == FIELDS
    assert re.findall(r"^\| `(hibernate_\w+)` \|", PAGE, re.MULTILINE) == FIELDS
    assert (record.name, record.pathname, record.hibernate_ref) == ("hibernate", __file__, None)


@hibernate.agent(on_error="escalate")
async def raiser(text):
    raise KeyError(text)


def test_records_of_a_wake_name_the_agent_and_hold_no_value(hibernate_env, caplog):
    case = hibernate_env.client.start(raiser, "quokka", id="wombat")
    hibernate_env.run_until_idle()
    assert [[getattr(record, name) for name in FIELDS] for record in caplog.records] == [
        ["agent_raised", case.ref, "raiser", "KeyError", "escalate"],
        ["needs_attention", case.ref, "raiser", None, "error"],
    ]
    assert not re.search("quokka|wombat", repr([vars(record) for record in caplog.records]))


@pytest.mark.parametrize(
    "kind, is_shown", [(KeyError, False), (hibernate.CodeChanged, False), (hibernate.StoreUnavailable, True)]
)
def test_only_messages_about_servers_and_stored_objects_are_logged(caplog, kind, is_shown):
    stopping = threading.Event()

    def chore():
        stopping.set()
        raise kind("quokka")

    _repeat(chore, 0, stopping)
    (record,) = caplog.records
    assert ("quokka" in repr(vars(record)), "in chore" in caplog.text) == (is_shown, not is_shown)
    assert record.exc_info is None and record.hibernate_error == kind.__name__
