"""What changed between two checkpoints."""

import json
import random

import hibernate
from hibernate.client.diff import compare
from hibernate.storage.records.history import RecordedHistory


def record(*frames):
    return {"stack": [{"function": name, "line": 1, "locals": found} for name, found in frames]}


def changes(old, new):
    found = compare(record(("f", {"x": old})), record(("f", {"x": new})))["changes"]
    return [(one["change"], one["path"]) for one in found]


def test_it_gives_the_stack_the_locals_by_path_and_the_entries_added(site, monkeypatch):
    @hibernate.resumable
    async def review(level):
        await hibernate.checkpoint(milestone="reviewing")

    @hibernate.agent
    async def main():
        history = hibernate.History(range(100))
        order = {"total": 10, "note": "rush", "lines": [{"unit price": 1}], "same": "kept"}
        await hibernate.checkpoint(milestone="opened")
        history.extend(range(100, 230))
        order.update(total=12, email="ada@x.org")
        order["lines"][0]["unit price"] = 2
        del order["note"]
        await review(3)

    hibernate.run(main, id="x")
    monkeypatch.delenv("HIBERNATE_VAULT_KEY")
    found = json.loads(site.cli("diff", "x", "opened", "reviewing", "--json").stdout)
    outer, inner = (frame["function"] for frame in found["stack"])
    assert [frame["change"] for frame in found["stack"]] == ["moved", "entered"]
    assert found["stack"][0]["after"]["line"] - found["stack"][0]["before"]["line"] == 5
    assert [one for one in found["changes"] if one["frame"]] == [
        {"frame": outer, "path": "order.total", "change": "changed", "before": 10, "after": 12},
        {"frame": outer, "path": "order.note", "change": "removed", "before": "rush"},
        {
            "frame": outer,
            "path": 'order.lines[0]["unit price"]',
            "change": "changed",
            "before": 1,
            "after": 2,
        },
        {"frame": outer, "path": "order.email", "change": "added", "after": "<EMAIL_1>"},
        {"frame": inner, "path": "level", "change": "added", "after": 3},
    ]
    added = list(range(100, 230))
    assert found["histories"] == [
        {"frame": outer, "path": "history", "kept": 100, "removed": [], "added": added}
    ]

    text = site.cli("diff", "x", "opened", "reviewing").stdout
    assert "~ order.total = 10 -> 12" in text and "+ [100] = 100" in text and "and 110 more" in text
    assert "order.same" not in text
    backwards = site.cli("diff", "x", "reviewing", "opened", "--full").stdout
    assert "- [229] = 229" in backwards and f"- {inner}" in backwards
    assert "are the same" in site.cli("diff", "x", "opened", "opened").stdout


def test_values_that_python_calls_equal_differ():
    assert changes([1, {"a": 0}], [True, {"a": 0.0}]) == [("changed", "x[0]"), ("changed", "x[1].a")]
    assert changes({"a": None}, {}) == [("removed", "x.a")]


def test_one_item_put_in_or_taken_out_anywhere_is_one_change():
    chance = random.Random(6)
    for _ in range(200):
        old = list(range(chance.randrange(8)))
        at = chance.randint(0, len(old))
        new = [*old[:at], "new", *old[at:]]
        assert (changes(old, new), changes(new, old)) == ([("added", f"x[{at}]")], [("removed", f"x[{at}]")])


def test_histories_that_forked_show_both_ends():
    old, new = (record(("f", {"h": RecordedHistory(items, len(items))})) for items in ("abc", "abxy"))
    (found,) = compare(old, new)["histories"]
    assert (found["kept"], found["removed"], found["added"]) == (2, ["c"], ["x", "y"])


def test_frames_under_another_caller_are_not_compared():
    found = compare(record(("f", {}), ("g", {}), ("h", {})), record(("f", {}), ("k", {}), ("h", {})))
    assert [frame["change"] for frame in found["stack"]] == ["same", "left", "left", "entered", "entered"]
