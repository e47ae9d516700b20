import html
import json
import pickle
import random
import unicodedata
from urllib.parse import quote, quote_plus

import pytest

from hibernate.redact import Rules, detect
from hibernate.redact.characters import as_ascii
from hibernate.redact.emails import emails_in, emails_in_bytes
from hibernate.redact.encodings import decoded, find_in_each_spelling, plain_spelling
from hibernate.redact.spans import Span
from hibernate.redact.subject import Match, Subject
from hibernate.storage.records.subject_index import comparable_forms


def found(text):
    return [(text[start:end], kind) for start, end, kind in detect(text)]


def wide(text):
    return "".join(
        "\u3000" if one == " " else chr(ord(one) + 0xFEE0) if one < "\x7f" else one for one in text
    )


def entities(form):
    return lambda text: "".join(one if one.isascii() and one.isalnum() else form % ord(one) for one in text)


ENCODINGS = {
    "percent": lambda text: quote(text, safe=""),
    "percent twice": lambda text: quote(quote(text, safe=""), safe=""),
    "every byte": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "form": quote_plus,
    "form in a URL": lambda text: quote(quote_plus(text), safe=""),
    "decimal": entities("&#%d;"),
    "hex": entities("&#x%X;"),
    "escaped twice": lambda text: html.escape(entities("&#%d;")(text)),
    "entities in a URL": lambda text: quote(entities("&#%d;")(text), safe=""),
    "zero-width": "\u200b".join,
    "soft hyphens": lambda text: f"{text[:3]}\u00ad{text[3:-2]}\u200e\ufeff{text[-2:]}",
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "full-width": wide,
    "full-width in a URL": lambda text: quote(wide(text)),
}
VALUES = {"EMAIL": "kai.lund@example.com", "PHONE": "+1 212 555 0147", "CARD": "4111 1111 1111 1111"}
each_encoding = pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)


@each_encoding
@pytest.mark.parametrize(("kind", "value"), [*VALUES.items(), ("NAME", "José García")])
def test_an_encoded_value_is_found_whole_in_prose_and_in_json(encode, kind, value):
    text = f"See https://example.com/u?q={encode(value)}&page=2 now."
    assert found(text) == [(encode(value), kind)]
    for is_ascii in (True, False):
        document = json.dumps({"links": ["none", text], "n": 1}, ensure_ascii=is_ascii)
        [(start, end, found_kind)] = detect(document)
        hidden = json.loads(f"{document[:start]}<{found_kind}>{document[end:]}")
        assert hidden == {"links": ["none", text.replace(encode(value), f"<{kind}>")], "n": 1}


@each_encoding
@pytest.mark.parametrize(("kind", "value"), VALUES.items())
def test_an_encoded_value_is_indexed_and_matched_by_its_plain_spelling(encode, kind, value):
    text, subject = f"https://example.com/u?q={encode(value)}&page=2", Subject(value, Rules())
    [(written, _)] = found(text)
    prefix = "email" if kind == "EMAIL" else "number"
    [wanted] = [form for form in comparable_forms(value) if form.startswith(prefix)]
    assert wanted in comparable_forms(written)
    assert subject.may_be_in(text)
    assert subject.in_detected([(written, kind)]) is Match.CERTAIN
    assert not subject.has_others_in_detected([(written, kind)], [kind])
    assert subject.in_text(text) is subject.in_text(f"q={value}&page=2") is not Match.NONE


@each_encoding
def test_an_encoded_email_is_found_in_bytes(encode):
    text = f"<a href='/u?q={encode('kai.lund@example.com')}&page=2'>"
    for data in (text.encode(), json.dumps(text).encode(), pickle.dumps([text])):
        assert "kai.lund@example.com" in emails_in_bytes(data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 100% done, a+b=c, x=a+b, C++, R&D; and %02d &nosuch; &#0; %ff%fe &#9999999;", []),
        ("Call +1 212 555 0147.", ["+1 212 555 0147"]),
        ("?phone=+12125550147", ["+12125550147"]),
        ("ada+tag@example.com", ["ada+tag@example.com"]),
        ("?to=ada+tag@example.com", ["ada+tag@example.com"]),
        ("?to=ada+tag%40example.com", ["ada+tag%40example.com"]),
        ("?to=ada%2Btag%40example.com", ["ada%2Btag%40example.com"]),
        ("?q=write+to+ada%40example.com", ["ada%40example.com"]),
        ("?q=4111+1111+1111+1111+ada%40example.com", ["4111+1111+1111+1111", "ada%40example.com"]),
        ("?next=%2Fu%3Fe%3Dkai%40example.com", ["kai%40example.com"]),
        ("?password=ab1%26cd2+ef3&page=2", ["ab1%26cd2+ef3"]),
        ("up 100%4111111111111111", ["4111111111111111"]),
        ("4012+8888+8888+1881", ["4012+8888+8888+1881"]),
        ("<p>ida&period;berg&commat;example.com</p>", ["ida&period;berg&commat;example.com"]),
        ("<p>Ren&eacute;e&nbsp;O&#39;Brien</p>", ["Ren&eacute;e&nbsp;O&#39;Brien"]),
        ("?who=J%FCrgen%20M%FCller", ["J%FCrgen%20M%FCller"]),
        ("\u202a+44 7700 900123\u202c", ["+44 7700 900123"]),
        ("card\u200b4111111111111111", ["4111111111111111"]),
        ("password\uff1ahunter2xyz99", ["hunter2xyz99"]),
        ('{"phone": "212%20555%200147"}', ["212%20555%200147"]),
        ('{"surname": "Zé Qx", "url": "/?q=Z%C3%A9%20Qx"}', ["Zé Qx", "Z%C3%A9%20Qx"]),
        ("data=%7B%22cvv%22%3A%22737%22%7D", ["737"]),
        ("%7B%22dob%22%3A%221984-03-03%22%7D", ["1984-03-03"]),
    ],
)
def test_encodings_are_read_without_losing_what_is_written(text, expected):
    assert [value for value, _ in found(text)] == expected


HEX, BASE64 = "9f86d081884c7d659a2feaa0c55ad015" * 2, "Qm9ndXNT%2BaWduYXR1cmVG%2Fb3JUZXN0cw%3D%3D"


@pytest.mark.parametrize(
    ("query", "secret"),
    [
        ("X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Date=20260101T000000Z&X-Amz-Signature={}", HEX),
        ("X-Amz-Security-Token={}&X-Amz-SignedHeaders=host", BASE64[:-6] * 40),
        (
            "X-Amz-Credential={}&X-Amz-Expires=600",
            "AKIAIOSFODNN7EXAMPLE%2F20260101%2Fus-east-1%2Fs3%2Faws4_request",
        ),
        ("X-Goog-Expires=900&X-Goog-Signature={}", HEX * 8),
        ("sv=2026-01-01&se=2026-01-02T00%3A00%3A00Z&sp=r&sig={}&sr=b", BASE64),
        ("sv=2026-01-01&amp;sig={}&amp;sr=b", BASE64),
        ("Expires=1767225600&Signature={}&Key-Pair-Id=K2JCJMDEHXQW5F", "nitfHRCrtziwO2Hw~fWw-yYDhUF5Ew__"),
        ("w=400&s={}", HEX[:32]),
        ("code={}&state=home", "4%2F0AX4XfWh8Qk2mLp9zRtYv7Nc3"),
    ],
    ids=lambda value: value[:20],
)
def test_only_the_signature_of_a_link_is_hidden(query, secret):
    link = f"https://files.example.com/reports/q3.pdf?{query.format(secret)}"
    assert found(f"Get it at {link}.") == found(json.dumps({"url": link})) == [(secret, "SECRET")]
    assert found(f"/go?to={quote(link, safe='')}&n=1") == [(quote(secret, safe=""), "SECRET")]


@pytest.mark.parametrize(
    "text",
    [
        "f(signature=inspect.signature(handler), sig=signal.SIGTERM)",
        "https://example.com/?s=best+running+shoes+for+winter+2026",
        "https://example.com/?key=reports/2026/quarterly-summary.pdf",
    ],
)
def test_code_and_searches_are_not_signatures(text):
    assert found(text) == []


def test_a_plus_sign_in_a_plain_address_is_never_a_space():
    assert (
        emails_in("?to=ada+tag@example.com")
        == emails_in("ada%2Btag%40example.com")
        == {"ada+tag@example.com"}
    )
    text, subject = "?q=write+to+ada%40example.com", Subject("ada@example.com", Rules())
    assert (subject.in_text(text), subject.has_others_in_text(text)) == (Match.CERTAIN, False)


def test_compatibility_forms_keep_their_length():
    assert as_ascii("\uff1a\uff20\uff0e\uff0d\uff0b\uff08\uff09\u3000ºª。、漢²") == ":@.-+() oa~~~~"


def encoded_at_random(chance, letter):
    for _ in range(chance.randrange(3)):
        if len(letter) == 1:
            forms = (f"&#{ord(letter)};", f"&#x{ord(letter):x};", ENCODINGS["every byte"](letter))
            letter = chance.choice([*forms, unicodedata.normalize("NFD", letter)])
        else:
            letter = chance.choice([quote(letter, safe=""), html.escape(letter)])
    return letter


@pytest.mark.parametrize("seed", range(200))
def test_a_span_in_the_decoded_text_is_exactly_what_was_written_for_it(seed):
    chance = random.Random(seed)
    plain = "".join(chance.choices("xyz @.éñが漢😀", k=chance.randrange(1, 30)))
    letters = [encoded_at_random(chance, letter) for letter in plain]
    gaps = [chance.choice(["", "", "", "\u200b", "\u00ad\ufeff", "%E2%80%8B", "&shy;"]) for _ in plain]
    pieces = [piece for pair in zip(gaps, letters, strict=True) for piece in pair]
    text = "".join(pieces)
    first = chance.randrange(len(plain))
    last = chance.randrange(first, len(plain))
    assert decoded(text) == plain_spelling(text) == plain
    spans = find_in_each_spelling(text, lambda one: [Span(first, last + 1, "X")] if one == plain else [])
    assert spans == [Span(len("".join(pieces[: 2 * first + 1])), len("".join(pieces[: 2 * last + 2])), "X")]


@pytest.mark.parametrize("seed", range(200))
def test_spans_in_any_mixture_are_in_order_and_leave_json_valid(seed):
    chance = random.Random(seed)
    noise = ["%", "%2", "&", "&#", "+", "=", " ", '"', "\\", "%5C", "%22", "&quot;", "\u0301", "\u200b", "\n"]
    values = [encode(value) for encode in ENCODINGS.values() for value in VALUES.values()]
    strings = ["".join(chance.choice(chance.choice([noise, values])) for _ in range(8)) for _ in range(3)]
    text = json.dumps(strings, ensure_ascii=bool(seed % 2))
    limit = len(text)
    for start, end, _ in reversed(detect(text)):
        assert 0 <= start < end <= limit
        text, limit = f"{text[:start]}<X>{text[end:]}", start
    assert len(json.loads(text)) == 3
