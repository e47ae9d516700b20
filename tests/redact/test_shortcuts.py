"""Each shortcut in detection must agree with the slow and obvious way."""

import json
import random
import re

import pytest
from stdnum import iban, luhn

from hibernate.redact import detect, words
from hibernate.redact.characters import shape_of
from hibernate.redact.escapes import Unescaped
from hibernate.redact.finders import addresses, checks, find_all, labels, names, patterns
from hibernate.redact.spans import Span, merge


def mixtures(pieces, count=3000, most=8):
    draw = random.Random(0)
    return ["".join(draw.choices(pieces, k=draw.randint(1, most))) for _ in range(count)]


def test_no_address_is_lost_by_first_looking_for_a_number_beside_a_word():
    pieces = ["12 ", "12", "7B ", "3-4 ", "Elm ", "Koivukuja ", "Street", "road", "Rue ", "Suite ", "apt #"]
    pieces += ["PO Box ", "address:", "No.", "5th ", "x", "_", ", ", " ", "\n", "(", "Salem, OR 97301 "]
    # Times and decimals are passed over on purpose, and so are long numbers.
    texts = [text for text in mixtures(pieces) if not re.search(r"\d[.:]\d|\d{6}", text)]
    in_full = [addresses._RULES.find(text) for text in texts]
    assert sum(map(bool, in_full)) > 100
    assert [addresses.find(text, shape_of(text)) for text in texts] == in_full


def test_no_pattern_is_lost_by_first_looking_for_a_digit_or_a_sign():
    pieces = ["ada", "@", "[at]", "(at)", "%40", "x.org", "cus_", "abcdefghijklmn", "521-44-9382", " "]
    for text in mixtures(pieces):
        assert set(patterns.RULES.find(text)) <= set(find_all(text, text)), text


def test_no_value_is_lost_by_passing_over_signs_that_end_a_line_or_part_a_time(monkeypatch):
    pieces = [
        "password",
        "name",
        "zip",
        ":",
        ": ",
        "=",
        "**",
        "\n",
        " ",
        " 10:30 ",
        "97301",
        "Ada",
        "s3cr3t!",
    ]
    texts = mixtures(pieces)
    quick = [list(labels.find(text, text)) for text in texts]
    pattern = labels._REVERSED_LABEL.pattern
    monkeypatch.setattr(labels, "_REVERSED_LABEL", re.compile("[:=]" + pattern[pattern.index("(?![:=") :]))
    assert sum(map(bool, quick)) > 10
    assert [list(labels.find(text, text)) for text in texts] == quick


def test_the_card_checksum_agrees_with_stdnum():
    for number in mixtures("0123456789 -", most=19):
        number = f"4{number}1"
        assert checks.passes_luhn(number, "", "") == luhn.is_valid(re.sub("[ -]", "", number)), number


def test_the_iban_checksum_agrees_with_stdnum():
    for form in ("GB{:02} WEST 1234 5698 7654 32", "gb{:02}west12345698765432", "NL{:02}ABNA0417164300"):
        numbers = [form.format(check_digits) for check_digits in range(100)]
        valid = [number for number in numbers if iban.is_valid(number, check_country=False)]
        assert [number for number in numbers if checks.is_iban(number, "", "")] == valid != []


def test_each_unescaped_character_leads_back_to_how_it_was_written():
    for text in mixtures('\\\\\\n"u\n\bé\U0001f335', count=500):
        written = json.dumps(text)[1:-1]
        unescaped = Unescaped(written, is_json=True)
        spans = unescaped.as_written([Span(index, index + 1, "") for index in range(len(text))])
        assert unescaped.text == text
        assert [written[start:end] for start, end, _ in spans] == [json.dumps(each)[1:-1] for each in text]


def test_merging_gives_the_kind_of_the_earliest_span_then_the_longest_then_the_first_given():
    spans = [Span(2, 9, "late"), Span(0, 2, "short"), Span(0, 4, "first"), Span(0, 4, "second")]
    assert merge([*spans, Span(9, 10, "apart")]) == [Span(0, 9, "first"), Span(9, 10, "apart")]


@pytest.mark.parametrize(
    ("text", "values"),
    [("8.8.4.4.8.8.4.4 and 8.8.4.4.", ["8.8.4.4"]), ("1." * 1000, []), ("1234.8.8.4.4", [])],
)
def test_no_part_of_a_longer_row_of_numbers_is_an_ip_address(text, values):
    assert [text[start:end] for start, end, _ in patterns.RULES.find(text)] == values


def test_the_caches_of_words_and_phrases_keep_no_names():
    detect("Total Price, for Ingrid Okafor, Bill Baker, Zyxwa, IngridOkaforLtd and Ms Okafor's son.")
    assert "Total Price" in names._impersonal_phrases
    cached = " | ".join([*names._impersonal_phrases, *words._dictionary_words]).lower()
    assert not re.search("ingrid|okafor|zyxwa|bill baker", cached)
