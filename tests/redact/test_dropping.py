import copy
import json
import re
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, NamedTuple

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from hibernate.errors import UnsaveableState
from hibernate.redact import Personal, Rules
from hibernate.redact.dropping import Dropper
from hibernate.redact.redactor import Redactor
from hibernate.redact.swapping import Swap
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.parcels import wrap

CARD = "4111111111111111"


@dataclass(frozen=True, slots=True)
class Slotted:
    cvv: object


class Model(BaseModel):
    cvv: int | str | SecretStr


class Row(NamedTuple):
    quantity: int
    cvv: object


@dataclass
class Marked:
    code: Annotated[int, Personal("CVV")]
    quantity: int


class Digits:
    def __init__(self, text):
        self.number = int(text.replace(" ", ""))

    def __reduce__(self):
        return Digits, (str(self.number),)


def new_dropper():
    return Dropper(Rules(), {"CARD", "CVV", "DOB"})


def saved(value, dropper=None):
    return wrap(value, swap=Swap(dropper or new_dropper(), value)).unwrap()


def shown(value):
    return re.sub(r"_\d{9}>", ">", repr(value))


@pytest.mark.parametrize("cvv", [123, 737, "123", "007"])
@pytest.mark.parametrize(
    "holder",
    [
        lambda cvv: {"cvv": cvv},
        lambda cvv: OrderedDict(cvc=cvv),
        lambda cvv: defaultdict(list, securityCode=cvv),
        lambda cvv: Slotted(cvv),
        lambda cvv: Model(cvv=cvv),
        lambda cvv: Row(2, cvv),
        lambda cvv: Marked(cvv, 2),
        lambda cvv: json.dumps({"card": {"cvv": cvv}}),
        lambda cvv: f"the CVV is {cvv}.",
    ],
)
def test_a_dropped_value_is_replaced_in_the_copy_alone(holder, cvv):
    value = holder(cvv)
    before, after = copy.deepcopy(value), saved(value)
    assert type(after) is type(value)
    assert "<CVV>" in shown(after)
    assert str(cvv) not in shown(after)
    assert value == before


def test_what_merely_equals_a_short_dropped_value_stays():
    value = json.loads('{"cvv": "123", "cvc": 123, "room": "123", "quantity": 123, "note": "123 apples"}')
    assert shown(saved(value)) == repr(value | {"cvv": "<CVV>", "cvc": "<CVV>"})


def test_a_long_value_goes_wherever_it_is_with_one_token():
    odd = "4000123412341235"  # No card by its checksum, so only its field tells.
    after = saved([f"use {odd}!", {odd: 1, CARD: 2}, {odd}, int(odd), Decimal(odd), {"card_number": odd}])
    token = after[-1]["card_number"]
    assert after[0] == f"use {token}!"
    assert after[2:5] == [{token}, token, token]
    assert after[1].pop(token) == 1
    assert shown(after[1]) == "{'<CARD>': 2}"


def test_it_reaches_what_no_walk_does():
    held = {"cvv": 123, "note": f"card {CARD}", "dob": date(1990, 4, 5), "due": date(2030, 1, 1)}
    iterator, function = saved([iter([held]), lambda: held])
    assert next(iterator) is function()
    assert shown(function()) == repr(held | {"cvv": "<CVV>", "note": "card <CARD>", "dob": "<DOB>"})


def test_aliases_and_cycles_stay():
    card = {"cvv": 123}
    card["self"] = card
    first, second = saved([card, card])
    assert first is second is first["self"]
    assert shown(first["cvv"]) == "'<CVV>'"


def test_an_exception_keeps_its_type():
    error = saved(ValueError(f"card {CARD} was declined"))
    assert shown(error) == "ValueError('card <CARD> was declined')"


def test_a_class_that_refuses_its_token_fails_when_saved_and_not_when_woken():
    assert saved(Digits("12")).number == 12
    with pytest.raises(UnsaveableState, match="does not load again"):
        saved(Digits(CARD))


def test_two_cards_never_share_a_token_even_from_two_processes():
    assert saved(CARD) != saved("5555555555554444")


def test_a_replay_with_tokens_has_the_fingerprint_of_the_first_run():
    value, first = {"cvv": 123, "note": f"pay by {CARD}"}, new_dropper()
    woken = saved(value, first)
    assert fingerprint(value, {}, Swap(first, value)) == fingerprint(woken, {}, Swap(new_dropper(), woken))


def test_the_vault_never_has_a_dropped_value():
    subject = Redactor(dropper=new_dropper())
    record = subject.record({"cvv": "737", "password": f"x {CARD}", "note": "try 737", "email": "a@x.org"})
    assert shown(record) == repr(
        {"cvv": "<CVV>", "password": "<SECRET_1>", "note": "try <CVV>", "email": "<EMAIL_1>"}
    )
    assert shown(json.loads(subject.vault())) == repr({"<SECRET_1>": "x <CARD>", "<EMAIL_1>": "a@x.org"})


def test_a_failing_detector_costs_the_snapshot_nothing():
    dropper = Dropper(Rules(detectors=[lambda text: 1 / 0]), {"CARD"})
    assert shown(saved(["a note", f"by {CARD}"], dropper)) == "['a note', 'by <CARD>']"


harmless = st.recursive(
    st.integers(-9, 10**9) | st.text("ab <>_1\n\ud800") | st.dates() | st.none() | st.binary(max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(harmless)
def test_all_else_comes_back_exactly_and_a_token_stays_as_it_is(value):
    once = saved([value, {"cvv": "987"}])
    assert once[0] == value
    assert saved(once) == once


@dataclass
class Order:
    amount: int
    address1: str


@pytest.mark.parametrize("password", ["amount", "address1", "Order", "admin", "status"])
@pytest.mark.parametrize("copied", [str, lambda text: json.loads(json.dumps(text))])
def test_a_password_that_is_also_a_name_in_the_code_takes_nothing_with_it(password, copied):
    rest = [Order(5, "x"), {"role": "admin", "status": "the status of an admin"}]
    secret, *after = saved([{"password": copied(password)}, *rest], Dropper(Rules(), {"SECRET"}))
    assert (shown(secret), after) == ("{'password': '<SECRET>'}", rest)


class BankClient:
    def __init__(self, *held):
        self.held = held

    def __repr__(self):
        return repr(self.held)


def test_nothing_stays_inside_machinery_closures_or_lists():
    def closure(cvv):
        return lambda: cvv

    held = BankClient("DE89370400440532013000", int(CARD), {"cvv": [123, 737]}, closure(123))
    *values, function = saved(held, Dropper(Rules(), {"IBAN", "CARD", "CVV"})).held
    assert shown([*values, function()]) == "['<IBAN>', '<CARD>', {'cvv': ['<CVV>', '<CVV>']}, '<CVV>']"


def test_only_the_number_of_a_card_is_dropped():
    card = {"id": "card_1Abc9", "exp_month": 12, "exp_year": 2027, "fee": "4.50", "number": CARD}
    assert shown(saved({"card": card})) == repr({"card": card | {"number": "<CARD>"}})


def test_a_value_that_each_wake_drops_afresh_has_one_fingerprint():
    value = {"note": f"pay by {CARD}"}
    first, second = (fingerprint(value, {}, Swap(new_dropper(), value)) for _ in range(2))
    assert first == second != fingerprint({"note": "pay by cash"}, {}, Swap(new_dropper(), None))


def test_odd_values_are_saved_as_they_would_be_otherwise():
    value = {"cvv": numpy.timedelta64(1, "D"), "huge": 10**5000}
    assert saved(value) == value


def test_a_mapping_that_will_not_be_copied_is_not_changed():
    class Frozen(dict):
        def __copy__(self):
            return self

    with pytest.raises(UnsaveableState, match="cannot be copied"):
        saved(value := Frozen(cvv=123))
    assert value == {"cvv": 123}


def test_text_too_deep_to_parse_is_still_searched():
    assert CARD not in saved("[" * 5000 + f" {CARD}")


def test_a_secret_wrapper_has_the_kind_of_its_field():
    assert shown(saved(Model(cvv=SecretStr("737"))).cvv.get_secret_value()) == "'<CVV>'"


class Form(defaultdict):
    pass


def test_subclasses_and_aliases_keep_all_but_the_dropped_values():
    form, holder = Form(str, cvv="737"), Form()
    form.title, holder.cvv = "checkout", "737"
    form, holder, attributes = saved([form, holder, vars(holder)])
    assert form.title == "checkout" and vars(holder) is attributes
    assert "737" not in shown([form, attributes])
