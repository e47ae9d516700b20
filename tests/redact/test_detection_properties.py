import json

from hypothesis import given, settings
from hypothesis import strategies as st

from hibernate.redact import detect
from hibernate.redact.fields import leaves
from hibernate.redact.spans import KINDS

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)

PIECES = [
    *("a@x.org", "Ingrid Okafor", "José", "12 Elm St", "4111 1111 1111 1111", "97301", "<NAME_1>", "Mr. "),
    *("name: ", "password=", "zip ", "{'surname': '", '{"cvv": "737"}', "name,zip\n", "<dob>", "</dob>"),
    *"\"'\\\n\t\0 ,:|{}[]()\U0001f335\ud83c",
    *("\\n", "\\u00e9", "\\ud83c\\udf35"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=10).map("".join)
keys = st.sampled_from(["name", "password", "address", "user", "card", "field", "value", "columns"]) | texts
values = st.recursive(
    texts | st.integers() | st.none() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3) | inner.map(json.dumps)
    ),
    max_leaves=8,
)


def replaced(text):
    for start, end, _ in reversed(detect(text)):
        text = f"{text[:start]}<PII>{text[end:]}"
    return text


@quick
@given(texts | values.map(json.dumps) | values.map(repr))
def test_spans_are_in_order_in_range_and_of_known_kinds(text):
    position = 0
    for start, end, kind in detect(text):
        assert position <= start < end <= len(text)
        assert kind in KINDS
        position = end


@quick
@given(values, st.booleans())
def test_json_keeps_its_structure_when_spans_are_replaced(value, ensure_ascii):
    def count(text):
        return len(list(leaves(json.loads(text, object_pairs_hook=tuple))))

    text = json.dumps([value], ensure_ascii=ensure_ascii)
    assert count(replaced(text)) == count(text)


@quick
@given(texts, texts)
def test_no_span_touches_a_token(before, after):
    start, end = len(before), len(before) + len("<CARD_482913577>")
    assert all(span.end <= start or span.start >= end for span in detect(f"{before}<CARD_482913577>{after}"))
