"""Find the numbers, logins and keys that no word announces. Each is only a guess, and so is never dropped."""

import importlib
import re
from collections.abc import Callable, Iterator
from functools import cache

from hibernate.redact.finders.localised import cues, shapes
from hibernate.redact.finders.localised.shapes import CODE, END, START, digits_in
from hibernate.redact.finders.shapes import IBAN_COUNTRIES
from hibernate.redact.languages.definitions import Language
from hibernate.redact.languages.lexicons import is_english
from hibernate.redact.lazy_patterns import lazy
from hibernate.redact.spans import Guess, Span

_ALONE = r"(?<![!#-&+-9<-~])"
_RANDOM_KEY = r"(?=\w{0,60}?[a-z]\d*[A-Z])(?=(?:[A-Za-z_]{0,20}\d){3})\w{14,80}+(?![(/=-])"
_PASSWORD = (
    r"(?=[!-~]{0,30}?[A-Z])(?=[!-~]{0,30}?[a-z])(?=[!-~]{0,30}?\d)(?=[!-~]{8})"
    r"(?:[A-Za-z]\w{2,20}+[!#$&*][\w!#$&*-]{0,20}+|[A-Z][A-Za-z]{3,20}+_\d{1,4}+!?)(?![\w(/=])"
)
# People mistype numbers, so their form is enough.
_IN_ANY_LANGUAGE = {
    "IBAN": rf"{START}(?:(?:{IBAN_COUNTRIES}) |(?i:{IBAN_COUNTRIES}))\d\d"
    rf"(?: ?[A-Za-z]{{1,4}})?(?:[ -]?[A-Z]?\d){{10,26}}{END}",
    "CARD": rf"{START}(?<!\d[ -])[2-6]\d{{3}}(?:[ -]\d{{4}}){{3}}{END}(?![ -]\d{{4}})",
    "USER_ID": rf"(?<=[^\n\0]){_ALONE}@[a-z][a-z\d_.]{{2,40}}[a-z\d_]{END}(?![(/])",
    "SECRET": rf"{_ALONE}(?a:{_RANDOM_KEY}|{_PASSWORD})",
}
_NUMBER = lazy(rf"(?<![A-Za-z\d_+#/.,=-])(?:\d{{0,4}}\(\d{{2,4}}\) ?)?(?=[A-Za-z]{{0,6}}[ -]?\d){CODE}")
_LOGIN = lazy(rf"{_ALONE}([a-z]{{1,20}}+(?:[._][a-z]{{1,20}}+){{0,2}}+)[._]?\d{{1,4}}+{END}(?![(/=-]|\.\w)")
_GROUPED = lazy(
    r"\d*\(\d+\).*|0\d+(?:[ ./-]+\d{2,})+|\d{2,4}(?: \d{2,4}){2,4}|\d{3}-\d{3}-\d{3}|[2-9]\d{3,4}-\d{4}"
)
# Round amounts, decimals, and the versions, hashes and addresses of software.
_NOT_AN_ID = lazy(r"\d{1,3}(?:[. ]?\d{3})*[. ]?000|\d+\.\d+|v?\d{1,3}(?:\.\d{1,2})+(?:\.\d+)?|.*[a-z].*\d.*")
_SEPARATOR = lazy(r"[\W_]")


class _Finder:
    def __init__(self, language: Language) -> None:
        self._language, self._context = language, shapes.context(language)
        own = [(kind, one) for kind, patterns in language.get("patterns", {}).items() for one in patterns]
        self._patterns = [(kind, lazy(one)) for kind, one in (*own, *_IN_ANY_LANGUAGE.items())]

    def find(self, text: str, *, is_about_someone: bool) -> Iterator[Span]:
        """A long number is taken for someone's unless the text says otherwise.

        So is a shorter one in a text that `is_about_someone`, which is one that has another personal value.
        """
        for kind, pattern in self._patterns:
            for found in pattern.finditer(text):
                if not self._context.is_impersonal(text, *found.span()):
                    yield Span(*found.span(), Guess(kind))
        for found in _LOGIN.finditer(text):
            if len(found[1]) > 4 and not all(
                len(one) < 4 or is_english(one) for one in re.split("[._]", found[1])
            ):
                yield Span(*found.span(), Guess("USER_ID"))
        kinds: dict[str, str] = {}
        for found in _NUMBER.finditer(text):
            value = shapes.without_trailing_words(found[0])
            start, end, digits = found.start(), found.start() + len(value), digits_in(value)
            if not 8 <= len(value) <= 40 or shapes.is_date(value) or _NOT_AN_ID.fullmatch(value):
                continue
            if self._context.is_impersonal(text, start, end):
                continue
            if (kind := kinds.get(value)) is None:
                kind = kinds[value] = self._kind_by_check(value)
            is_likely = is_about_someone or digits + value.isupper() * 2 >= 9
            if not kind and (digits >= 8 or (digits >= 6 and value.isupper())):
                kind = cues.finder(self._language).kind_near(text, start, end) or "USER_ID" * is_likely
            if kind:
                yield Span(start, end, Guess(kind))

    def _kind_by_check(self, value: str) -> str:
        compact, regions = _SEPARATOR.sub("", value), self._language.get("numbers.phone_regions").split()
        if not 8 <= len(compact) <= 24:
            return ""
        if (
            compact.isdigit()
            and len(compact) <= 14
            and any(_is_phone(value, compact, one) for one in regions)
        ):
            return "PHONE"
        return next((kind for kind, is_valid in _validators(self._language) if is_valid(compact)), "")


def _is_phone(written: str, digits: str, region: str) -> bool:
    """Tell whether a number is one of a region's, as it is dialled there or with its country code.

    If it is written in groups, as few other numbers are, then it need only have the right length.
    """
    import phonenumbers  # It takes longer to load than all the rest.

    try:
        number = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return False
    if _GROUPED.fullmatch(written) and phonenumbers.is_possible_number(number):
        return True
    if not phonenumbers.is_valid_number(number):
        return False
    national = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    international = f"{number.country_code}{number.national_number}"
    return digits == _SEPARATOR.sub("", national) or digits.removeprefix("00") == international


@cache
def _validators(language: Language) -> list[tuple[str, Callable[[str], bool]]]:
    return [
        (kind, importlib.import_module(f"stdnum.{name}").is_valid)
        for kind, setting in (("GOV_ID", "ids"), ("ACCOUNT", "accounts"))
        for name in language.get(f"numbers.{setting}").split()
    ]


finder = cache(_Finder)
