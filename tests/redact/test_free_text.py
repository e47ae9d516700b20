import pytest

from hibernate.redact import detect
from hibernate.redact.redactor import Redactor
from hibernate.redact.spans import Span


def found(text):
    return [text[start:end] for start, end, _ in detect(text)]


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
        ("Ask Ingrid van der Meulen about it", "Ingrid van der Meulen", "NAME"),
        ("cc J. R. Okafor on this", "J. R. Okafor", "NAME"),
        ("please rebook ingrid okafor today", "ingrid okafor", "NAME"),
        ("Ticket for OKAFOR/INGRID", "OKAFOR/INGRID", "NAME"),
        ("No trouble, Zorvane.", "Zorvane", "NAME"),
        ("signed in as ingrid_okafor_4417", "ingrid_okafor_4417", "USER_ID"),
        ("Send it to Lindenstraße 5, 10115 Berlin today", "Lindenstraße 5, 10115 Berlin", "ADDRESS"),
        ("12 rue de la Paix, 75002 Paris, France.", "12 rue de la Paix, 75002 Paris, France", "ADDRESS"),
        ("i live at 42 wallaby way", "42 wallaby way", "ADDRESS"),
        ("or P.O. Box 71", "P.O. Box 71", "ADDRESS"),
        ("near M5V 3L9", "M5V 3L9", "POSTCODE"),
        ("ring me on 612 345 678", "612 345 678", "PHONE"),
        ("card 4111-1111-1111-1112 was refused", "4111-1111-1111-1112", "CARD"),
        ("my ID card number is 411111111117", "411111111117", "GOV_ID"),
        ("the PIN is 7371", "7371", "SECRET"),
        ("my password is Tr0ub4dor!", "Tr0ub4dor!", "SECRET"),
        ("run --password s3cret now", "s3cret", "SECRET"),
        ("AWS AKIAIOSFODNN7EXAMPLE", "AKIAIOSFODNN7EXAMPLE", "SECRET"),
        ("Bearer abc123def456ghi789", "abc123def456ghi789", "SECRET"),
        ("t eyJhbGciOiJIUzI1.eyJzdWIiOiIx.c2ln", "eyJhbGciOiJIUzI1.eyJzdWIiOiIx.c2ln", "SECRET"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE", "-----BEGIN PRIVATE KEY-----\nMIIE", "SECRET"),
        ("caf\\u00e9: jos\\u00e9@example.com", "jos\\u00e9@example.com", "EMAIL"),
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
        "From San Francisco to Charlotte via Austin, Gate B12, Seat 12A, Room 101",
        "We run Kubernetes, Terraform and Qdrant on Ubuntu. See the Apache Software Foundation.",
        "Nike Air Max 90, 1 Hard Drive, Yoga Mat, order 4111111111111111, logo@2x.png",
        "The offer ending in 2025 has 12345 entries; the zip file has 54321 rows",
        "class Parser(Base):\n    user: User\n    password: SecretStr\n    address: Optional[Address] = None",
        "d41d8cd98f00b204e9800998ecf8427e sales_report_2024 numpy.float64 npm_config_registry_url_base",
        "The password is incorrect. Product name: Desk Lamp",
    ],
)
def test_useful_text_stays_readable(text):
    assert detect(text) == []


def test_adjacent_emails_get_their_own_tokens():
    assert Redactor().text("a@x.org,b@x.org a@x.org") == "<EMAIL_1>,<EMAIL_2> <EMAIL_1>"


def test_a_value_is_found_again_where_nothing_marks_it():
    assert found("Surname: Stone\nStone will collect it, not Stonewall") == ["Stone", "Stone"]


def test_tokens_are_never_reported():
    assert found("name: <NAME_1>, password: <~SECRET_2>, card <CARD_482913577123>, Dr. <NAME_3>") == []
    assert found('{"surname": "<NAME_1> Stone", "password": "<SECRET_1>"}') == ["Stone"]


def test_a_line_break_ends_an_address_only_when_something_else_follows():
    address = "Flat 2, 14 Acacia Gardens\nLeeds\nLS1 4AB\nUnited Kingdom"
    assert found(f"{address}\n\nThanks") == [address]
    assert found("12 Elm Street\nSeat: 4A") == ["12 Elm Street"]


@pytest.mark.parametrize(
    "unit", ["a", "1 ", "@", "a@", "a.", "Aa ", "[", '{"a":', "\\", "name:", "é", "\ud800"]
)
def test_long_repetitive_text_is_read_to_its_end(unit):
    text = unit * (50_000 // len(unit)) + "\n, a@x.org"
    assert found(text)[-1] == "a@x.org"
    assert "a@x.org" not in str(Redactor().record({"email": text, "phone": text, "customer": text}))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("and 331 on the back", "and <CVV_1> on the back"),
        ("GET /a?to=%2B14155550123&n=2", "GET /a?to=<PHONE_1>&n=2"),
        ("customer: 4th floor, please", "customer: 4th floor, please"),
        ("postgres://svc:Tr0ub4dor3x@db.internal/app", "postgres://svc:<SECRET_1>@db.internal/app"),
    ],
)
def test_what_follows_or_surrounds_a_value_counts_too(text, shown):
    assert Redactor().text(text) == shown
