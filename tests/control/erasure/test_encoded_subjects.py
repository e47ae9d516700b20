"""`erase --subject` finds a value by its plain spelling, however an agent's state spells it."""

import pytest

import hibernate
from hibernate.storage.backend import backend_override
from hibernate.storage.records.subject_index import find_holders


@hibernate.agent
async def hold(text):
    return text


@pytest.mark.quick
@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("kai.lund@example.com", "https://example.com/?next=%2Fu%3Fe%3Dkai.lund%2540example.com"),
        ("ida.berg@example.com", "<p>ida&#46;berg&#64;example.com</p>"),
        ("ken@example.com", "\uff4b\uff45\uff4e\uff20example\uff0ecom"),
        ("eli.roth@example.com", "mail eli.\u200broth\u200b@example.com"),
        ("+1 212 555 0147", "https://example.com/u?phone=%2B1+212+555+0147"),
        ("4111 1111 1111 1111", "https://example.com/pay?card=4111%201111%201111%201111"),
    ],
)
def test_an_encoded_value_is_indexed_under_its_plain_spelling(hibernate_env, typed, text):
    hibernate.run(hold, text, id="holder")
    hibernate.run(hold, "nothing", id="other")
    backend = backend_override()
    assert find_holders(backend.store, backend.keys, typed) == [backend.keys.ref("holder")]
