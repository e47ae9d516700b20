"""Invented values for one record, and a note of each that is personal."""

import datetime
import string
import unicodedata
from collections import Counter

from faker import Faker

_ALPHANUMERIC = string.ascii_letters + string.digits
_PRODUCTS = (
    *("Trail Runner GTX", "Oak Standing Desk", "Aurora Table Lamp", "USB-C Dock", "Merino Crew Socks"),
    *("Cold Brew Kit", "Pro Plan", "Cast Iron Skillet", "Nimbus Rain Jacket", "Laser Toner Cartridge"),
)


class Person:
    """An invented person. Reading a value counts it as planted, so a layout reads it once for each use."""

    def __init__(self, fake: Faker, planted: Counter[tuple[str, str]]) -> None:
        self._fake, self._planted = fake, planted
        self._first, self._last = fake.first_name(), fake.last_name()
        joined = fake.random_element((".", "_", "")).join((self._first, self._last)).replace(" ", "")
        mailbox = unicodedata.normalize("NFKD", joined).encode("ascii", "ignore").decode().lower()
        domain = fake.random_element((fake.free_email_domain(), fake.domain_name()))
        self._email = f"{mailbox}{fake.numerify('@@')}@{domain}"
        self._phone = fake.phone_number().strip()
        self._street = " ".join(fake.street_address().split())
        self._postcode = fake.postcode()
        self._born = datetime.date(1945, 1, 1) + datetime.timedelta(fake.random_int(0, 22_000))
        self.city = fake.city()
        self.country = fake.current_country_code()

    def plant(self, kind: str, value: str) -> str:
        self._planted[kind, value] += 1
        return value

    def first(self) -> str:
        return self.plant("NAME", self._first)

    def last(self) -> str:
        return self.plant("NAME", self._last)

    def name(self) -> str:
        return f"{self.first()} {self.last()}"

    def name_in_capitals(self, form: str = "{first} {last}") -> str:
        first, last = (self.plant("NAME", part.upper()) for part in (self._first, self._last))
        return form.format(first=first, last=last)

    def email(self) -> str:
        return self.plant("EMAIL", self._email)

    def phone(self) -> str:
        return self.plant("PHONE", self._phone)

    def street(self) -> str:
        return self.plant("ADDRESS", self._street)

    def postcode(self) -> str:
        return self.plant("POSTCODE", self._postcode)

    def address(self) -> str:
        return f"{self.street()}, {self.city} {self.postcode()}"

    def born(self, form: str = "%Y-%m-%d") -> str:
        return self.plant("DOB", self._born.strftime(form))

    def government_id(self) -> str:
        return self.plant("GOV_ID", self._fake.ssn())

    def card(self) -> str:
        return self.plant(
            "CARD", self._fake.credit_card_number(self._fake.random_element(("visa16", "amex")))
        )

    def iban(self) -> str:
        return self.plant("IBAN", self._fake.iban())

    def ip(self) -> str:
        return self.plant("IP", self._fake.ipv4_public() if self._fake.boolean(80) else self._fake.ipv6())

    def password(self) -> str:
        word = self._fake.word().capitalize() + self._fake.numerify("%##") + self._fake.random_element("!#*")
        return self.plant("SECRET", self._fake.random_element((word, self._fake.password(14, False))))

    def coded(self, kind: str, form: str) -> str:
        """Plant a code of this form, in which `#` is a digit, `%` one other than 0, and `?` a capital."""
        return self.plant(kind, self._fake.bothify(form, string.ascii_uppercase))

    def opaque(self, kind: str, prefix: str, length: int) -> str:
        return self.plant(kind, prefix + self._fake.lexify("?" * length, _ALPHANUMERIC))


class Draw:
    """The source of one record's people and harmless values."""

    def __init__(self, fake: Faker) -> None:
        self._fake = fake
        self.planted: Counter[tuple[str, str]] = Counter()

    def person(self) -> Person:
        return Person(self._fake, self.planted)

    def one_of(self, *choices: str) -> str:
        return self._fake.random_element(choices)

    def number(self, least: int, most: int) -> int:
        return self._fake.random_int(least, most)

    def code(self, form: str) -> str:
        return self._fake.bothify(form, string.ascii_uppercase)

    def uuid(self) -> str:
        return str(self._fake.uuid4())

    def epoch(self) -> int:
        return self.number(1_700_000_000, 1_760_000_000)

    def time(self, form: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
        return datetime.datetime.fromtimestamp(self.epoch(), datetime.UTC).strftime(form)

    def day(self) -> str:
        return self.time("%Y-%m-%d")

    def price(self) -> float:
        return self.number(199, 99_999) / 100

    def product(self) -> str:
        return self.one_of(*_PRODUCTS)

    def sku(self) -> str:
        return self.code("???-####-?")

    def version(self) -> str:
        return f"{self.number(1, 14)}.{self.number(0, 30)}.{self.number(0, 9)}"

    def company(self) -> str:
        """Return a company's name. Faker's are made of surnames, which a detector would take for people."""
        return self.one_of("Northwind Traders", "Blue Yonder Freight", "Contoso Ltd", "Harbour Analytics")
