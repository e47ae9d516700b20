import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hibernate.redact import Rules
from hibernate.redact.emails import emails_in, emails_in_bytes
from hibernate.redact.subject import Match, Subject

NONE, CERTAIN, PHONE = Match.NONE, Match.CERTAIN, Match.NATIONAL_PHONE


def subject(value):
    return Subject(value, Rules(allow=["help@shop.com"]))


@pytest.mark.parametrize(
    ("typed", "text", "match"),
    [
        ("ada@a.com", "<ADA@a.com>", CERTAIN),
        ("mailto:Ada@a.com", "Write to 'ada@a.com'.", CERTAIN),
        ("ada@a.com", json.dumps(json.dumps("Hello\nada@a.com")), CERTAIN),
        ("ada+x@a.com", "/mail?to%3Dada%2Bx%40a.com&n=1", CERTAIN),
        ("ada@a.com", "请写信给ada@a.com吧", CERTAIN),
        ("ada@a.com", "mia.ada@a.com, x+ada@a.com, nada@a.com, ada@a.community and ada@a.com.au", NONE),
        ("cus_4", "Refunded cus_4.", CERTAIN),
        ("cus_4", "customer-cus_4", CERTAIN),
        ("cus_4", "CUS_4", Match.LETTER_CASE),
        ("cus_4", "cus_42, xcus_4 and cus_4-b", NONE),
        ("u7", "u7", Match.SHORT_ID),
        ("ada", "ada@a.com and ada+shop@a.com", NONE),
        ("42", "42 dollars", Match.BARE_NUMBER),
        ("771204", "customer:771204", Match.BARE_NUMBER),
        ("771204", "3.771204, 55-771204 and 7712045", NONE),
        ("88213457", "crm:88213457", Match.BARE_NUMBER),
        ("88213457", "0.88213457, 188213457, 988213457 and 882134570", NONE),
        ("a.*", "a.b", NONE),
        ("acme.com", "bob@acme.com", NONE),
        ("acme.com", "https://acme.com/shop", CERTAIN),
        ("zq771", "support@zq771", CERTAIN),
        ("zq771", "客户zq771说", CERTAIN),
        ("zq771", "ézq771 and zq771я", NONE),
        ("zq771", json.dumps({"said": "Hello\nzq771"}), CERTAIN),
        ("Ada Lovelace", "for Ada Lovelace's account", Match.NAME),
        ("Ada Lovelace", "for ada\nlovelace", Match.NAME),
        ("Ada Lovelace", "LOVELACE, Ada", Match.NAME),
        ("Ada Lovelace", "Ada K. Lovelace", Match.NAME),
        ("Ada Lovelace", "Nevada Lovelace, and then Ada Lovelace-Byron", NONE),
        ("Jose Garcia", json.dumps({"for": "José García"}), Match.NAME),
        ("José García", "/people?name=Jos%C3%A9%20Garc%C3%ADa", Match.NAME),
        ("田中太", "田中太郎", NONE),
        ("tina", r"CORP\tina", Match.NAME),
        ("+1 202 555 0143", "call +1 (202) 555-0143.", CERTAIN),
        ("+44 7700 900123", "0044 7700 900123", CERTAIN),
        ("+44 7700 900123", "+44 (0)7700\u00a0900123", CERTAIN),
        ("+44 7700 900123", "on 07700 900123 2 times", PHONE),
        ("+44 7700 900123", "447700900123", PHONE),
        ("07700 900123", "447700900123", PHONE),
        ("202-555-0143", "+12025550143", PHONE),
        ("202-555-0143", "202-555-0199 202.555.0143", PHONE),
        ("+1 202 555 0143", "+44 202 555 0143, +1 303 555 0143, 555 0143 and 202-555-01437", NONE),
        ("202-555-0143", "99202-555-0143 and 7-7-202-555-0143", NONE),
    ],
)
def test_what_counts_as_a_mention(typed, text, match):
    assert subject(typed).in_text(text) is match
    assert subject(typed).may_be_in(text) or not match


@pytest.mark.parametrize(
    ("typed", "id", "match"),
    [
        ("ada@a.com", "ticket:ada@a.com", CERTAIN),
        ("ada@a.com", "refund-ada@a.com", Match.PART_OF_ID),
        ("ada@a.com", "mia.ada@a.com", NONE),
        ("cus_42", "cus_42-refund", Match.PART_OF_ID),
        ("4711", "4711", CERTAIN),
        ("4711", "crm_4711", Match.PART_OF_ID),
        ("4711", "dd015679-1652-4711-ae24-4a0cf65d4e97", NONE),
    ],
)
def test_any_mark_may_part_the_words_of_an_id(typed, id, match):
    assert subject(typed).in_id(id) is match


@pytest.mark.parametrize(
    ("typed", "known", "match"),
    [
        ("88213457", [("88213457", "USER_ID")], CERTAIN),
        ("gb82west12345698765432", [("GB82 WEST 1234 5698 7654 32", "IBAN")], CERTAIN),
        ("2025550143", [("(202) 555-0143", "PHONE")], PHONE),
        ("4242", [("4242", "CARD_LAST4")], Match.BARE_NUMBER),
        ("u-12-345", [("u-1-2345", "USER_ID")], NONE),
        ("Ada Lovelace", [("Ada", "NAME"), ("Lovelace", "NAME")], Match.NAME),
        ("Ada Lovelace", [("Ada Byron", "NAME"), ("Bob Lovelace", "NAME")], NONE),
    ],
)
def test_a_values_kind_decides_how_sure_a_match_is(typed, known, match):
    assert subject(typed).in_detected(known) is match


@pytest.mark.parametrize(
    ("typed", "text", "has_others"),
    [
        ("ada@a.com", "ada@a.com, bob@a.com", True),
        ("ada@a.com", "ADA@a.com wrote to help@shop.com about logo@2x.png\\nada@a.com", False),
        ("cus_1", "cus_1,100\ncus_2,200", True),
        ("cus_1", "cus_1 has a cus_id, and placed ord_2", False),
    ],
)
def test_other_people_are_told_from_other_things(typed, text, has_others):
    assert subject(typed).has_others_in_text(text) is has_others


@pytest.mark.parametrize(
    ("data", "has_others"), [(b"\xffq@Zr.de\x01", False), (b"\xe9;bob@example.com;", True)]
)
def test_a_short_email_in_binary_data_is_nobodys(data, has_others):
    assert subject("ada@a.com").has_others_in_binary(data.decode(errors="replace")) is has_others


EMAILS = st.from_regex(r"[a-zA-Zé][a-zC0-9._+-]{0,20}[a-z]@[a-zü]{1,12}\.[a-z]{2,4}", fullmatch=True)
AROUND = st.text(' \n\\"<>:/=&%C和ab.-', max_size=130)


@given(AROUND, EMAILS, AROUND, st.sampled_from([str, str.encode, json.dumps]))
def test_the_index_finds_in_a_pickle_every_email_that_a_search_finds(before, email, after, form):
    value = form(before + email + after)
    text = value.decode() if isinstance(value, bytes) else value
    short = {found for found in emails_in(text) if len(found) < 40}
    assert short <= emails_in_bytes(pickle.dumps(["x", value, 7], protocol=5))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["tom@example.com", "Zoë;tom@example.com\r\n"])
def test_the_index_finds_an_email_in_utf_16(text, encoding):
    assert "tom@example.com" in emails_in_bytes(pickle.dumps(f"\ufeff{text}".encode(encoding), protocol=5))


@pytest.mark.parametrize("length", range(15, 256, 7))
def test_a_strings_length_does_not_hide_the_email_that_it_begins_with(length):
    assert "tom@example.com" in emails_in_bytes(pickle.dumps("tom@example.com".ljust(length), protocol=5))
