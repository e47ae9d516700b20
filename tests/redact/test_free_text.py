import time

import pytest

from hibernate.redact import Redactor, Span, detect


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        ("Write to o'hara+x@mail.example.co.uk.", "o'hara+x@mail.example.co.uk", "EMAIL"),
        ("\U0001f335 \u8bf7josé@example.com", "josé@example.com", "EMAIL"),
        ("broken {\\nada@example.com", "ada@example.com", "EMAIL"),
        ("Try (212) 555-0147 today", "(212) 555-0147", "PHONE"),
        ("Try +44 20 7946 0958.", "+44 20 7946 0958", "PHONE"),
        ("my phone number is 0490 75 40 81", "0490 75 40 81", "PHONE"),
        ("In 2024 4111 1111 1111 1111 12/29", "4111 1111 1111 1111", "CARD"),
        ("the Visa ending in 4242", "4242", "CARD_LAST4"),
        ("CVV 737", "737", "CVV"),
        ("Pay DE89 3704 0044 0532 0130 00 now", "DE89 3704 0044 0532 0130 00", "IBAN"),
        ("Pay BE68 5390 0754 7034 EUR", "BE68 5390 0754 7034", "IBAN"),
        ("account number: 00123456", "00123456", "ACCOUNT"),
        ("It is 521-44-9382.", "521-44-9382", "SSN"),
        ("passport no. P4789023X", "P4789023X", "GOV_ID"),
        ("from 203.0.113.9:443", "203.0.113.9", "IP"),
        ("from 2001:db8::8a2e:7334", "2001:db8::8a2e:7334", "IP"),
        ("at 12 Elm St, Apt 4, Salem, OR 97301 by noon", "12 Elm St, Apt 4, Salem, OR 97301", "ADDRESS"),
        ("my zip code is 97301", "97301", "POSTCODE"),
        ("I was born on March 3rd, 1984", "March 3rd, 1984", "DOB"),
        ("My name\u2019s Zoë van der Berg and I fly", "Zoë van der Berg", "NAME"),
        ("Thanks, Ada!", "Ada", "NAME"),
        ("- **Last name:** Lovelace", "Lovelace", "NAME"),
        ("400: {'first_name': 'ada', 'seat': '4A'}", "ada", "NAME"),
        ("use sk-abcdefghij0123456789", "sk-abcdefghij0123456789", "SECRET"),
        ("postgres://app:s3cret@db/main", "s3cret", "SECRET"),
        ("/login?password=hunter2&next=home", "hunter2", "SECRET"),
        ("no such customer cus_42", "cus_42", "USER_ID"),
        ("charged pm_1NvX8s2eZvKY", "pm_1NvX8s2eZvKY", "PAYMENT_ID"),
    ],
)
def test_a_personal_value_is_found_exactly(text, value, kind):
    start = text.index(value)
    assert detect(text) == [Span(start, start + len(value), kind)]


@pytest.mark.parametrize(
    "text",
    [
        "Flight HAT113 on 2024-05-26 costs $1,054.43",
        "2024-05-08T14:32:07.123456+02:00, or 1715178727123",
        "41111111-1111-4111-8111-411111111111",
        "0.4111111111111111 and 4111111111111112",
        "numpy 2.4.6, version 1.2.3.4, pkg@1.2.3, on 127.0.0.1",
        'File "support.py", line 41, at support.py:41',
        "max_tokens=4096, token_count: 17",
        "login(password=args.password, token=get_token(), email=email, user_id=user_id)",
        "def greet(name: str, password: str): print('Hello, World!', items[1::2])",
        "The password is incorrect. Product name: Desk Lamp",
    ],
)
def test_useful_text_stays_readable(text):
    assert detect(text) == []


def test_adjacent_emails_get_their_own_tokens():
    assert Redactor().text("a@x.org,b@x.org a@x.org") == "<EMAIL_1>,<EMAIL_2> <EMAIL_1>"


@pytest.mark.parametrize("unit", ["a", "1", "1 ", "@", "!", "a@", "a.", "Aa ", "[", "\\", "name:", "é"])
def test_long_repetitive_text_takes_linear_time(unit):
    text = unit * (200_000 // len(unit)) + " x y"
    started = time.process_time()
    Redactor().record({"note": text, "email": text, "phone": text, "customer": text})
    assert time.process_time() - started < 10
