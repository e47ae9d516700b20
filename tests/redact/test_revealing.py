import json

from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.redact.redactor import Redactor
from hibernate.redact.revealing import reveal

PIECES = ["<EMAIL_1>", "<~EMAIL_1>", "<NAME_1>", "<EMAIL_", "1", ">", "<", "~", " ", "\n", '"', "\\", "é"]
PIECES += ["a@x.org", "b@x.org", "<CVV_123456789>", "password: ", "Ada O'Hara", "12 Elm Street\nSuite 4"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
names = st.sampled_from(["note", "email", "name", "address", "password"]) | texts
values = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=8)


def there_and_back(value):
    subject = Redactor()
    record = subject.record(value)
    return record, reveal(record, json.loads(subject.vault()))


def test_text_that_looks_like_a_token_is_never_revealed_as_a_value():
    value = ["a@x.org", "<EMAIL_1>", {"email": "<EMAIL_1>"}, '["\\u003cEMAIL_1>"]', "<~EMAIL_1>"]
    record, revealed = there_and_back(value)
    assert record == ["<EMAIL_1>", "<~EMAIL_1>", {"email": "<~EMAIL_1>"}, '["<~EMAIL_1>"]', "<~~EMAIL_1>"]
    assert revealed == [*value[:3], '["<EMAIL_1>"]', value[4]]


def test_a_class_that_is_named_like_a_token_is_no_token():
    _, revealed = there_and_back(["a@x.org", type("EMAIL_1", (), {})()])
    assert revealed == ["a@x.org", "<EMAIL_1>"]


def test_an_escaped_token_is_none_even_where_redaction_has_made_the_text_json():
    assert (
        reveal('["\\u003cEMAIL_1>", "<EMAIL_1>"]', {"<EMAIL_1>": "a@x.org"})
        == '["\\u003cEMAIL_1>", "a@x.org"]'
    )


def test_line_breaks_stay():
    assert there_and_back({"address": "12 Elm Street\r\n  Leeds\n"})[0] == {
        "address": "<ADDRESS_1>\r\n  <ADDRESS_2>\n"
    }


@settings(derandomize=True, max_examples=300, deadline=None)
@given(values)
def test_revealing_gives_back_what_was_recorded(value):
    assert there_and_back(value)[1] == value


@settings(derandomize=True, max_examples=200, deadline=None)
@given(values)
def test_json_in_a_string_stays_valid_both_ways(value):
    record, revealed = there_and_back(json.dumps([value]))
    assert isinstance(json.loads(record), list)
    assert json.loads(revealed) == [value]
