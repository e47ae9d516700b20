"""Values that the words before them give away: "born on ...", "my passport number is ..."."""

from hibernate.redact.finders import checks
from hibernate.redact.finders.patterns import CANADIAN_POSTCODE, EXTENSION, UK_POSTCODE
from hibernate.redact.searching import Check, Finder, rule

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CODE = (
    r"(?:[A-Z]{1,3} |[A-Z]+-)?[A-Za-z*]*\d[A-Za-z\d*]*(?:[-/.][A-Z\d*]+| \d[A-Z\d]*| [A-Z]+\d[A-Z\d]*){0,8}"
)
_ID = r"[\w-]*\d(?:[\w-]*\w)?"

# What a value looks like once a cue or a label has said what it is.
SHAPES = {
    "DOB": rf"\d{{1,4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d{{1,4}}|(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH}),? \d{{4}}",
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
_MARKS = r"[ \t\n:#*'\"`(.,?=-]"
_LINKS = r"(?i:s|is|was|are|be|it|its|number|num|no|code|id|card|on|to|at|as|in|with|of|should|now)"
_NEAR = rf"(?:{_MARKS}+{_LINKS})*{_MARKS}+"
_WITHIN_A_FEW_WORDS = rf"(?:{_MARKS}+{_LINKS})*(?:[ ,(']+[A-Za-z]+){{0,3}}{_NEAR}"
_NUMBER = r"(?:number|num|no|id|#)"
_BRANDS = r"visa|master ?card|amex|american express|discover|maestro|diners|jcb"


def _cued(kind: str, cues: str, gap: str = _NEAR, check: Check | None = None, shape: str = "") -> Finder:
    return rule(kind, rf"\b(?i:{cues}){gap}({shape or SHAPES[kind]})", check, retry=False)


_GOVERNMENT_IDS = (
    rf"passport|driv(?:er'?s?|ing) licen[cs]e|licen[cs]e (?:{_NUMBER}|plate)|aadhaa?r|national insurance|"
    rf"(?:tax|taxpayer|national|voter|government|state|personal) (?:{_NUMBER}|identi[a-z]+)|medica(?:re|id)|"
    r"(?:id|identity|identification|pan|nhs|vat) (?:number|no|card)|(?-i:[AI]?TIN|EIN|SIN|NINO|DL|CPF|DNI)"
)
_BANK_ACCOUNTS = (
    r"(?:bank|checking|savings) (?:account|details)|(?:account|acct|acc|a/c|routing) ?(?:number|num|no)|"
    r"sort code|ifsc|bsb|aba"
)
_HOLDERS = (
    r"user|customer|client|member|membership|account|patient|employee|student|subscriber|policy|insurance|"
    r"loyalty|frequent flyer|medical record"
)
_LAST_DIGITS = (
    rf"end(?:ing|s (?:in|with))|last (?:four|4)(?: digits)?(?: of [a-z ]*card)?|{_BRANDS}|"
    r"(?:credit|debit|my|the|your) card"
)
_PHONES = r"(?:tele|cell)?phone|mobile|cell|tel|fax|whatsapp|my number"
_CALLING = r"(?:call|text|reach|contact|dial|ring|answer|messag|sms)(?:e|s|es|ed|ing)?"
_WHOM = r"(?: (?:me|us|him|her|them|back))*(?: (?:at|on|to|from))?:? "
_CODES = r"pin|otp|(?:verification|one-time|2fa|access|login) code"
_ZIP, _FOUR_DIGITS = r"\d{5}(?:-\d{4})?\b", r"\d{4}\b"

FINDERS = (
    _cued("DOB", r"born|date of birth|birth ?da(?:te|y)|dob|d\.o\.b", _WITHIN_A_FEW_WORDS),
    _cued("SSN", r"ssn|social security|my social", _WITHIN_A_FEW_WORDS),
    _cued("SSN", r"ssn|social security(?: number)?", rf" end(?:ing|s){_NEAR}", shape=_FOUR_DIGITS),
    _cued("IBAN", r"iban", _WITHIN_A_FEW_WORDS),
    _cued("GOV_ID", _GOVERNMENT_IDS, _WITHIN_A_FEW_WORDS, checks.is_code),
    _cued("ACCOUNT", _BANK_ACCOUNTS, _WITHIN_A_FEW_WORDS, checks.is_code),
    _cued("ACCOUNT", r"account|acct|a/c|routing|(?-i:ACC)", check=checks.is_code),
    _cued("ACCOUNT", r"account(?: number)?|iban", rf" end(?:ing|s){_NEAR}", shape=_FOUR_DIGITS),
    _cued("ACCOUNT", r"swift|bic", shape=r"[A-Z]{6}[A-Z\d]{2}(?:[A-Z\d]{3})?\b"),
    _cued("CARD", rf"cards?|cc|{_BRANDS}", check=checks.is_code),
    _cued("CARD", rf"cards?|cc|{_BRANDS}", _WITHIN_A_FEW_WORDS, checks.passes_luhn),
    _cued("CARD_LAST4", _LAST_DIGITS, check=checks.is_last_four),
    rule("CARD_LAST4", rf"\b(?:my|the) (\d{{4}}) (?i:card|{_BRANDS})\b", checks.is_last_four),
    _cued("CVV", r"cvv2?|cvc2?|ccv|security code|(?:code|digits) on the back", check=checks.stands_alone),
    _cued("PHONE", _PHONES, _WITHIN_A_FEW_WORDS, checks.is_code),
    _cued("PHONE", _CALLING, _WHOM, checks.is_dialled),
    _cued("POSTCODE", r"zip ?code|post(?:al)? ?code|(?:my|the|and) zip", check=checks.stands_alone),
    _cued("POSTCODE", r"zip|post(?:al)? ?code", r"\b[^\d\n$#\0]*[ :*(]", checks.is_not_a_count, _ZIP),
    _cued(
        "POSTCODE", r"(?:live|living|reside|based) (?:in|at)", r"[A-Za-z, ]* \(?", checks.is_not_a_count, _ZIP
    ),
    # A bare answer of five digits is most often to "what is your zip code?".
    _cued(
        "POSTCODE",
        r"it(?:'s| is| (?:should|might|must) be)(?: actually)?|try",
        " ",
        checks.is_not_a_count,
        _ZIP,
    ),
    _cued("USER_ID", rf"(?:{_HOLDERS}) ?{_NUMBER}|username|mrn", check=checks.is_id),
    _cued("USER_ID", r"user ?name is", r" ['\"`]?", checks.is_login, r"[\w.-]*\w"),
    _cued("PAYMENT_ID", r"(?:payment(?: method)?|gift card|paypal|wallet) id", check=checks.is_id),
    _cued("PAYMENT_ID", r"card|voucher|certificate|paypal", check=checks.is_code, shape=r"\d{6,11}\b"),
    _cued("SECRET", _CODES, check=checks.stands_alone, shape=r"\d{4,8}\b"),
)
