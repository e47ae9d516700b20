from dataclasses import dataclass
from datetime import date

import pytest

from hibernate.redact.redactor import Redactor


@pytest.mark.parametrize(
    ("field", "value", "kind"),
    [
        ("name", "ada", "NAME"),
        ("firstName", "Ada", "NAME"),
        ("name_on_card", "A LOVELACE", "NAME"),
        ("passenger", "Ada Lovelace", "NAME"),
        ("contact-email", "ada@localhost", "EMAIL"),
        ("phoneNumber", 2125550147, "PHONE"),
        ("address_line_2", "Rear cottage", "ADDRESS"),
        ("ZIPCode", 97301, "POSTCODE"),
        ("date_of_birth", date(1984, 3, 3), "DOB"),
        ("card_number", "1234", "CARD"),
        ("last_4_digits", "4242", "CARD_LAST4"),
        ("cvv", 737, "CVV"),
        ("accountNumber", 12345678, "ACCOUNT"),
        ("passport_no", "X123", "GOV_ID"),
        ("customerID", 7, "USER_ID"),
        ("payment_method_id", "wallet-9", "PAYMENT_ID"),
        ("db_password", '["swordfish"]', "SECRET"),
        ("X-Api-Key", "abc", "SECRET"),
        ("token", "f00dfeed", "SECRET"),
    ],
)
def test_a_telling_name_hides_its_value(field, value, kind):
    assert Redactor().record({field: value}) == {field: f"<{kind}_1>"}


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 4096, "token": "the", "email_count": 3, "phone_verified": True, "email": None},
        {"flight_number": "HAT113", "date": "2024-05-26", "passengers": 2, "file_name": "Report.pdf"},
        {"function": {"name": "refund"}},
        {"role": "tool", "name": "refund"},
        {"name": "Desk Lamp", "price": 19.5},
        {"properties": {"password": {"type": "string", "description": "What opens the account"}}},
    ],
)
def test_other_fields_stay_readable(value):
    assert Redactor().record(value) == value


def test_a_name_beside_a_price_is_personal_when_its_surroundings_are():
    assert Redactor().record({"passengers": [{"name": "Ada", "price": 5}]}) == {
        "passengers": [{"name": "<NAME_1>", "price": 5}]
    }


def test_the_parts_of_a_personal_field_are_personal():
    value = {"address": {"line": "Rose Cottage", "country": "UK"}, "user": {"id": 9, "tier": "gold"}}
    assert Redactor().record(value) == {
        "address": {"line": "<ADDRESS_1>", "country": "UK"},
        "user": {"id": "<USER_ID_1>", "tier": "gold"},
    }


def test_a_type_name_says_whose_id_it_is():
    @dataclass
    class Customer:
        id: int

    assert Redactor().record(Customer(9)) == {"__type__": "Customer", "id": "<USER_ID_1>"}


def test_json_in_a_string_keeps_its_layout_and_stays_valid():
    text = '{\n  "zip": 97301,\n  "price": 1.10,\n  "note": "hi\\nada\\u0040example.com"\n}'
    expected = '{\n  "zip": "<POSTCODE_1>",\n  "price": 1.10,\n  "note": "hi\\n<EMAIL_1>"\n}'
    assert Redactor().text(text) == expected


def test_a_repeated_json_key_hides_nothing_from_the_redactor():
    assert Redactor().text('{"cvv":"123","cvv":null}') == '{"cvv":"<CVV_1>","cvv":null}'


def test_abbreviations_and_directory_fields_are_known():
    value = {"ZIP_CD": "57067", "AdrLn1": "Marksingel 6", "mail": "a@x.org", "sub": "7686375", "sn": "Pastor"}
    assert list(Redactor().record(value).values()) == [
        f"<{kind}_1>" for kind in ("POSTCODE", "ADDRESS", "EMAIL", "USER_ID", "NAME")
    ]
