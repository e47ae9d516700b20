"""Patterns for values whose kind is already known. Each suits both RE2 and `re`."""

EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
IBAN_COUNTRIES = "AD|AT|BE|BR|CH|CZ|DE|DK|ES|FI|FR|GB|GR|HU|IE|IT|LI|LT|LU|MC|NL|NO|PL|PT|RO|SE|SK|SM|TR|UA"
UK_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}"
CANADIAN_POSTCODE = r"[A-Z]\d[A-Z] \d[A-Z]\d"

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CODE = (
    r"(?:[A-Z]{1,3} |(?:[A-Z][A-Za-z]{0,5}-){1,2}|[A-Z]+[-_])?"
    r"[A-Za-z*]*\d[A-Za-z\d*]*(?:[-/.][A-Z\d*]+| \d[A-Z\d]*| [A-Z]+\d[A-Z\d]*){0,8}"
)
_ID = r"[\w-]*\d(?:[\w-]*\w)?"

# What a value looks like once a cue or a label has said what it is.
SHAPES = {
    "DOB": rf"\d{{1,4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d{{1,4}}|"
    rf"(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH}),? \d{{4}}",
    "PHONE": rf"\+?\(?\d(?:[ .()/-]{{0,2}}\d){{6,14}}{EXTENSION}",
    "POSTCODE": rf"(?:\d{{4}} ?[A-Z]{{2}}|\d{{2,5}}-\d{{3,4}}|\d{{3}} \d\d|\d{{3,6}}|(?i:{UK_POSTCODE}|"
    rf"{CANADIAN_POSTCODE})|[A-Z]{{1,2}}\d[A-Z\d]{{3,4}})\b",
    "CARD": r"\d(?:[ -]?\d){11,18}\b",
    "CARD_LAST4": r"\d{4}\b",
    "CVV": r"\d{3,4}\b",
    "SSN": r"\d{3}[ .-]?\d\d[ .-]?\d{4}\b",
    "IBAN": r"[A-Za-z]{2}\d\d(?:[A-Za-z\d]{6,30}|(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3}\b)?)",
    "ACCOUNT": _CODE,
    "GOV_ID": _CODE,
    "USER_ID": _ID,
    "PAYMENT_ID": _ID,
    "SECRET": r"[^\s'\"`,;&\]\0]{3,}[^\s'\"`,;&.):\]\0]",
}
