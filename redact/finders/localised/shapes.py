"""What values look like in any language, and the signs that a number is not a personal one."""

from functools import cache

from hibernate.redact.finders.shapes import SHAPES
from hibernate.redact.languages.definitions import Language
from hibernate.redact.lazy_patterns import lazy

# A word's boundary will not do, since some scripts put no space beside a number.
START, END = r"(?<![A-Za-z\d_])", r"(?![A-Za-z\d_@])"
_GROUP = r"(?:[A-Za-z]{0,8}\d[A-Za-z\d*]{0,40}+|[A-Z]{1,6}(?![A-Za-z\d]))"
CODE = rf"{_GROUP}(?:(?:[ ./\u30fb-]|\.-| [/-] ){_GROUP}){{0,11}}(?:\([\dA]\))?{END}"

_NUMERIC_DATE = (
    r"\d{1,4}(?:[-/.]|\. | )\d\d?(?:[-/.]|\. | )'?\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d{8}|"
    r"(?:19|20)\d\d(?![-/.\u5e74])"
)
_POSTCODE = SHAPES["POSTCODE"].removesuffix(r"\b")
_SHAPES = {
    "PHONE": rf"(?<![\d_+A-Z])\(?\+?\(?\d(?:[ .()/-]{{0,3}}\d){{5,15}}{END}",
    "CARD": rf"{START}\d(?:[ -]?[\d*]){{11,18}}{END}",
    "CARD_LAST4": rf"{START}\d{{4,5}}{END}",
    "CVV": rf"{START}\d{{3,4}}{END}",
    "POSTCODE": rf"{START}(?:[A-Z]{{1,2}}-)?"
    rf"(?:\d\d\.\d{{3}}-\d{{3}}|\d{{4}} ?[A-Za-z]{{2}}|{_POSTCODE}){END}",
    "SECRET": r"(?<![!-)+-9<-~])(?:\d(?: \d){3,7}(?!\d)|"
    r"[!#-&+\-.0-9@-Z_a-z][!#-&*+\--9=?-Z^_a-z]{2,80}[!#-&*+\-0-9=@-Z_a-z])",
    "USER_ID": rf"{START}@?[A-Za-z\d][A-Za-z\d_./-]{{1,60}}[A-Za-z\d](?: \d{{2,6}}){{0,4}}{END}",
}
_DATE = lazy(
    r"(?:19|20)\d\d[-/.] ?\d\d?[-/.] ?\d\d?(?!\d)|[0-3]?\d[-/.][01]?\d[-/.](?:19|20)?\d\d(?![\d-]|\.\d)|"
    r"(?:19|20)\d\d(?:[-/ ]+(?:19|20)\d\d)*$"
)
_TRAILING_WORDS = lazy(r"(?<=\d)(?:(?: | - )[A-Z]{3,6}(?:[ ./-][A-Z]+)*|\.[A-Z]+)$")
_CURRENCY = ("$", "\u20ac", "\u00a3", "\u00a5")
_ENDS_PHRASE = lazy(r"[,;\n\0\u3001\u3002]|[a-z]{4}\. |\d\D{6}")


def shape_of(kind: str, language: Language) -> str:
    """Return the pattern for a value that a cue has announced."""
    if kind == "DOB":
        date = language.get("date") or _written_date(language)
        return rf"{START}(?:{date}|{_NUMERIC_DATE})(?!\d)(?: ?{language.any_word('year')}\b)?"
    return _SHAPES.get(kind, START + CODE)


def _written_date(language: Language) -> str:
    month, year = language.any_word("months"), r"\d{2,4}"
    of = r"[ ./-]{1,2}(?:[a-z]{2,3} )?"
    return rf"\d\d?(?:[a-z~]{{1,3}}|\.o|-go)?{of}{month}\b(?:,?{of}{year})?|{month}{of}(?:\d\d?,? )?\d{{4}}"


def is_date(value: str) -> bool:
    return bool(_DATE.match(value))


def without_trailing_words(code: str) -> str:
    return _TRAILING_WORDS.sub("", code)


def digits_in(value: str) -> int:
    return sum(map(str.isdigit, value))


class _Context:
    """Tells from the words beside a number that it is an amount, or the number of an order or the like."""

    def __init__(self, language: Language) -> None:
        self._reach = 40 if language.is_spaced else 14
        self._before = lazy(language.any_of("numbers.impersonal"))
        units = rf"[{''.join(_CURRENCY)}%]|(?:EUR|USD|PLN|CHF)\b|{language.any_of('numbers.measures')}"
        self._after = lazy(rf"(?:,\d\d)? ?(?:{units})")

    def is_impersonal(self, text: str, start: int, end: int, earliest: int = 0) -> bool:
        """Words before `earliest` do not count."""
        if text[max(start - 2, 0) : start].rstrip().endswith(_CURRENCY):
            return True
        if digits_in(text[start:end]) < 11 and self._after.match(text, end):
            return True
        words = self._before.finditer(text, max(earliest, start - self._reach), start)
        return any(not _ENDS_PHRASE.search(text, word.end(), start) for word in words)


context = cache(_Context)
