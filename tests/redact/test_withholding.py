"""Text in a language that is not covered is withheld, and revealed exactly."""

import json
import random
import time

import pytest

from hibernate.redact import Rules
from hibernate.redact.again import Again
from hibernate.redact.dropping import Dropper
from hibernate.redact.redactor import Redactor
from hibernate.redact.revealing import reveal, unrevealed
from hibernate.redact.spans import Guess, Span

THAI = "<withheld: Thai text>"
HELLO, ASK_NAME = "สวัสดีครับ ผมชื่อสมชาย ใจดี", "คุณชื่ออะไรคะ"
WITH_EMAIL = "อีเมลของผมคือ somchai@example.org ครับ"


def there_and_back(value, **options):
    redactor = Redactor(seals=True, **options)
    stored = json.loads(json.dumps(redactor.record(value)))
    assert unrevealed(stored) == Redactor(**options).record(value)
    return unrevealed(stored), reveal(stored, json.loads(redactor.vault()))


def chat(*texts):
    return [{"role": "user", "content": text} for text in texts]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (HELLO, THAI),
        (
            {"note": HELLO, "order": "ORD-1042", "cents": 500},
            {"note": THAI, "order": "ORD-1042", "cents": 500},
        ),
        ({"name": "สมชาย", "again": "สมชาย"}, {"name": "<NAME_1>", "again": "<NAME_1>"}),
        ({"ชื่อ": "Somchai", "สกุล": "Jaidee"}, {THAI: THAI, f"{THAI} #2": THAI}),
        (
            {"ก": [True, None, 12, "", {"of": "x", "email": "a@x.org"}]},
            {THAI: [True, None, 12, "", {"of": THAI, "email": "<EMAIL_1>"}]},
        ),
        ({"label": "เลขบัตร", "value": "AB-12"}, {"label": THAI, "value": THAI}),
        ([["เลขบัตร", "ชื่อ"], ["AB-12", "Somchai"]], [[THAI, THAI], [THAI, THAI]]),
        (
            {"columns": ["sku", "ชื่อ"], "rows": [["A1", "Somchai"]]},
            {"columns": ["sku", THAI], "rows": [["A1", THAI]]},
        ),
        (
            [["user", HELLO], ["assistant", "How can I help?"]],
            [["user", THAI], ["assistant", "How can I help?"]],
        ),
        (json.dumps({"note": HELLO, "n": 3}), f'{{"note": "{THAI}", "n": 3}}'),
        ('{"เลขบัตร": 1103700012, "ok": true}', f'{{"{THAI}": "{THAI}", "ok": true}}'),
        ({"ก": '{"of": "Somchai"}'}, {THAI: f'{{"of": "{THAI}"}}'}),
        ([THAI, HELLO], [THAI, THAI]),
    ],
)
def test_what_is_shown_and_revealed(value, shown):
    assert there_and_back(value) == (shown, value)


def test_a_long_number_under_a_name_that_is_not_covered():
    assert there_and_back({"เลข": [1103700012, 2024]}) == (
        {THAI: [THAI, 2024]},
        {"เลข": ["1103700012", 2024]},
    )


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        *((answer, THAI) for answer in ("somchai", "AB1234567", "481", 48151623)),
        *((answer, answer) for answer in ("ok", "2", "thank you", "I would like to change my order, please")),
    ],
)
def test_a_bare_answer_to_a_message_that_is_not_covered(answer, shown):
    record = Redactor().record(chat(ASK_NAME, answer, "ORD-1042"))
    assert [message["content"] for message in record] == [THAI, shown, "ORD-1042"]


def test_patterns_in_withheld_text_are_learned_but_guessed_names_are_not():
    redactor = Redactor()
    record = redactor.record([WITH_EMAIL, "สวัสดี Desk Zorblat Quux ครับ", "cc somchai@example.org"])
    assert record == [THAI, THAI, "cc <EMAIL_1>"]
    assert json.loads(redactor.vault()) == {"<EMAIL_1>": "somchai@example.org"}
    assert redactor.take_subjects() == [("somchai@example.org", "EMAIL")]


def test_the_vault_holds_no_text_and_only_its_own_key_reveals():
    redactor, other = Redactor(seals=True), Redactor(seals=True)
    stored = redactor.record([f"{HELLO} {number}" for number in range(500)])
    other.record(HELLO)
    assert len(redactor.vault()) < 100 and "สมชาย" not in repr(reveal(stored, json.loads(other.vault())))
    assert Redactor(redactor.vault(), seals=True).record(f"{HELLO} 0") == stored[0]


def test_a_text_that_grows_changes_only_at_its_end():
    redactor, text = Redactor(seals=True), " ".join(f"{HELLO} {number}" for number in range(1000))
    before, after = redactor.text(text), redactor.text(text + HELLO)
    assert after.startswith(before[: len(before) * 9 // 10])


def test_allowed_values_and_whole_matches_of_rules_are_not_withheld():
    rules = Rules(allow=["กรุงเทพ", "สถานะ"], patterns={"PLATE": "กข [0-9]{4}"})
    value = ["กรุงเทพ", "ผมอยู่ กรุงเทพ ครับ", {"สถานะ": "open"}, "กข 1234"]
    shown = ["กรุงเทพ", f"{THAI} กรุงเทพ {THAI}", {"สถานะ": "open"}, "<PLATE_1>"]
    assert there_and_back(value, rules=rules) == (shown, value)


def test_withholding_can_be_turned_off():
    assert Redactor(withholds=False).record({"ก": WITH_EMAIL}) == {"ก": "อีเมลของผมคือ <EMAIL_1> ครับ"}


def saved(state, **options):
    first = Redactor(**options)
    first.record_state([], [state], {})
    return first.readings(), first.vault()


@pytest.mark.parametrize("withholds", [True, False])
def test_saved_readings_do_not_outlive_a_change_of_the_setting(withholds):
    readings, vault = saved(state := [HELLO * 100], withholds=not withholds)
    later = Redactor(vault, readings=readings, withholds=withholds)
    assert readings and later.record_state([], [state], {}) == [[], [THAI] if withholds else state]


def test_a_saved_reading_still_hides_its_answer_and_takes_in_what_is_learned():
    readings, vault = saved(state := chat(f"{HELLO * 100} sesame77 {ASK_NAME}"), seals=True)
    later = Redactor(vault, readings=readings, seals=True)
    state += [*chat("somchai"), {"password": "sesame77"}]
    _, record = later.record_state([], [state], {})
    assert unrevealed(record) == [*chat(THAI, THAI), {"password": "<SECRET_1>"}]
    assert later.opened(record[0]["content"]).endswith(f" <SECRET_1> {ASK_NAME}")
    assert reveal(record, json.loads(later.vault())) == state


def test_a_large_container_that_moves_under_a_name_that_is_not_covered():
    redactor, rows = Redactor(), [f"row {number}" for number in range(40)]
    for key, shown in [
        ("rows", {"rows": rows}),
        *[("แถว", {THAI: [THAI] * 40})] * 2,
        ("rows", {"rows": rows}),
    ]:
        assert redactor.record_state([], [{key: rows}], {}) == [[], shown]


def test_nothing_is_dropped_for_its_language():
    dropper = Dropper(Rules(), {"CARD", "SECRET", "GOV_ID"})
    value = (("เลข", "AB1234567"), ("note", HELLO))
    assert dropper.tree(value) == value
    redactor = Redactor(dropper=dropper, seals=True)
    revealed = reveal(redactor.record("บัตร 4111 1111 1111 1111 ครับ"), json.loads(redactor.vault()))
    assert revealed.startswith("บัตร <CARD_") and revealed.endswith("> ครับ")


def test_a_guess_is_hidden_but_never_dropped(monkeypatch):
    monkeypatch.setattr("hibernate.redact.reading.detect", lambda text: [Span(4, 12, Guess("GOV_ID"))])
    dropper, text = Dropper(Rules(), {"GOV_ID"}), "ref 12345678"
    redactor = Redactor(dropper=dropper)
    assert (dropper.text(text), redactor.text(text)) == (text, "ref <GOV_ID_1>")
    assert [type(kind) for _, kind in redactor.take_subjects()] == [str]


PIECES = [HELLO, "Привет", "ก", THAI, "<EMAIL_1>", "<~NAME_1>", "a@x.org", "Ada O'Hara", "กรุงเทพ", "481516"]
PIECES += ['"', "\\", " ", "\n", "<", ">", "#", "/", "[", "]", "<withheld: ", "é", "😀", "ok"]


def generated(pick, pieces, depth=0):
    def text():
        return "".join(pick.choices(pieces, k=pick.randrange(5)))

    match pick.randrange(6 if depth < 3 else 2):
        case 0 | 1:
            return text()
        case 2:
            return [generated(pick, pieces, depth + 1) for _ in range(pick.randrange(4))]
        case 3 | 4:
            keys = [pick.choice(["content", "name", "ชื่อ", text()]) for _ in range(pick.randrange(4))]
            return {key: generated(pick, pieces, depth + 1) for key in keys}
    return json.dumps(generated(pick, pieces, depth + 1), ensure_ascii=False, indent=pick.choice([None, 1]))


@pytest.mark.parametrize("seed", range(4))
def test_revealing_gives_back_any_value(seed):
    pick, redactor = random.Random(seed), Redactor(seals=True, rules=Rules(allow=["กรุงเทพ"]))
    own = redactor.text(json.dumps([HELLO]))[2:-2]  # The agent may come to hold one of its own markers.
    for _ in range(500):
        value = generated(pick, [*PIECES, own, own.replace("<", "<~")])
        stored = redactor.record(value)
        assert reveal(stored, json.loads(redactor.vault())) == value
        assert "สมชาย" not in json.dumps(stored, ensure_ascii=False)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"a": json.dumps({"ก": [WITH_EMAIL, 1.5e10]})}),
        '["\\u0E01\\/", "ข\n"]',
        '"กรุงเทพ" "ก"',
        '["ก"ข"]',
    ],
)
def test_json_is_revealed_as_it_was_written(text):
    assert there_and_back(text)[1] == text


@pytest.mark.parametrize("piece", ["ก a@x.org ", "<withheld: #", "<~withheld: a ", "กรุงเทพ ก "])
def test_hard_text_takes_linear_time(piece):
    def seconds(count):
        started = time.process_time()
        there_and_back(piece * count + HELLO, rules=Rules(allow=["กรุงเทพ"]))
        return time.process_time() - started

    assert seconds(8000) < 24 * max(seconds(1000), 0.01)


def again(value, **options):
    return Again(Rules(**options), withholds=True).redact(value)


def test_redacting_again_hides_what_was_missed_without_taking_a_number():
    old = {"email": "<EMAIL_1>", "cc": "b@x.org and <EMAIL_2>", "note": HELLO, "ก": "AB-12", "ข": "<NAME_3>"}
    assert again(old) == {
        "email": "<EMAIL_1>",
        "cc": "<EMAIL> and <EMAIL_2>",
        "note": THAI,
        THAI: THAI,
        f"{THAI} #2": "<NAME_3>",
    }
    assert again({"address": "<ADDRESS_1> Chiang Mai"}) == {"address": "<ADDRESS_1> <ADDRESS>"}


@pytest.mark.parametrize("field", ["name", "password", "address", "user", "badge", "content"])
def test_redacting_again_leaves_our_own_markers(field):
    ours = [
        THAI,
        "<withheld>",
        "<bytes: 12 bytes>",
        "<Artifact of Scan: 123456789 bytes>",
        "<NAME>",
        "<Client>",
    ]
    ours += [
        "<BADGE_1>",
        "<~EMAIL_1>",
        "<CARD_123456789>",
        "<cycle: Node>",
        "Role.ADMIN",
        f"<NAME_1>\n{THAI}",
    ]
    ours = [one for one in ours if (field, one) != ("badge", "Role.ADMIN")]
    record = [{"__type__": "Zorka", field: one} for one in ours]
    assert again(record, fields=["badge"]) == record
