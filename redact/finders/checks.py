"""Checks that confirm what a pattern matched. Each takes the value, and the text before and after it."""

import ipaddress
from string import ascii_uppercase

from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.words import class_of

# stdnum is imported where it is used: it takes longer to load than all the rest.

_NUMBER_BEFORE = lazy_ascii(r"(\d\.|[\da-f]{4}-|\$)$")
_NUMBER_AFTER = lazy_ascii(r"\.\d|-[\da-f]{4}")
_VERSION_BEFORE = lazy_ascii(r"(?i)((version|sections?|release|rfc \d+|\bv)\W{0,4}|[=<>~]=|\d\.|[a-z][/-])$")
_OTHER_ID_BEFORE = lazy_ascii(
    r"(?i)\b(order|tracking|invoice|item|product|imei|serial|trace|activity|message|transaction|version)\W?(id|number|no)?\W*$"
)
_OTHER_THING = lazy_ascii(
    r"(?i)\b(order|tracking|invoice|item|product|serial|transaction|version|ticket|case|error|reservation|"
    r"booking|flight|balance|reference|request|commit|call|phone)"
)
_PASSWORD_AFTER = lazy_ascii(r"['\"]? / \S*[\d!#$%&*@]")
_DIGITS_AROUND = lazy_ascii(r"\d[ .:,-]?\0|\0[ .:-]?\d")
_DATE = lazy_ascii(r"(19|20)\d\d[-/.]\d\d?[-/.]\d\d?(\b|T)|\d\d?[-/.]\d\d?[-/.](19|20)\d\d\b")
_DECIMAL_OR_IP = lazy_ascii(r"\d+\.\d+|\d{1,3}(\.\d{1,3}){3}")
_ISSUED_CARD = lazy_ascii(
    r"4(\d{12}|\d{15}|\d{18})|(5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14,17}"
)
_CODE = lazy_ascii(
    r"[A-Za-z_.]+[(\[].*|[A-Za-z_]+(\.[A-Za-z_]+)+|[a-z_]+|[A-Z]+(_[A-Z]+)+|[<{%(\[].*|\$[{(A-Z].*"
)
_VARIABLE = lazy_ascii(r"[A-Za-z]{0,30}(Password|Key|Token|Credentials?|Str|Type|Field|Error|None)s?")
_PLAIN_WORDS = lazy_ascii(r"\W*[A-Za-z][a-z]*([-/'][a-z]+)*[\W_]*|[A-Z]+|[\W_]+")
_IDENTIFIER = lazy_ascii(r"[a-z]{1,14}+([._-][a-z]{1,14}+)*+|[A-Z]++(_[A-Z]++)++")
_NOT_AN_EMAIL = lazy_ascii(r"^git@|@\dx\.(png|jpe?g|webp|gif|svg)$")
_CARD_BEFORE = lazy_ascii(r"(?i)\b(cards?|cc|visa|mastercard|amex|number|no|is)\W*$")
_YEAR = lazy_ascii(r"19[5-9]\d|20[0-4]\d")
_CARD_ENDING = lazy_ascii(r"(?i)(card|visa|amex|express|discover|one)\W+end|last (4|four)|[(*]$")
_PHRASE_END = lazy_ascii(r"$|[.,](?!\d)|[!?;)*\"'\n]| (and|or|but|instead|for|please|in|is|as|if)\b")
_NOT_A_LOGIN = lazy_ascii(r"[(=]$|^(?:self|args|request|config|os)\.")
_LOGIN_BEFORE = lazy_ascii(r"://[^\s/:@]*:$")
_DIGIT, _ARGUMENT = lazy_ascii(r"\d"), lazy_ascii(r"[=(]|^[a-z_\d]+$")
_NOT_DIGIT = lazy_ascii(r"\D")
_DIGIT_VALUES = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(bytes(range(10)), bytes((0, 2, 4, 6, 8, 1, 3, 5, 7, 9)))
_IBAN_DIGITS = str.maketrans({" ": ""} | {letter: str(int(letter, 36)) for letter in ascii_uppercase})
_MIXED = lazy_ascii(r"\d|[a-z][A-Z]{2}|[a-z][A-Z][a-z][A-Z]|=$")
_WORDS_AND_NUMBERS = lazy_ascii(r"(?:(?:[A-Za-z][a-z]{0,14}+\d?|\d{1,8}+)(?:[+/_.-]|%2[0F]|$))++")
_LETTERS = lazy_ascii(r"[A-Za-z]+")
_TWO_WORDS_AND_A_NUMBER = lazy_ascii(r"[a-z]{3,}_[a-z]{2,}_\d{3,}")
_HANDLE_CLASSES = lazy_ascii(r"g.|.s|[GPus][gGSPu]|[Sr]g")


def stands_alone(value: str, before: str, after: str) -> bool:
    """Tell whether a number is whole, and not a piece of a decimal, a price or a UUID."""
    return not (_NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(after))


def is_card(value: str, before: str, after: str) -> bool:
    """Check a card's issuer prefix and length too, since one number in ten passes the checksum."""
    return (
        passes_luhn(value, before, after)
        and bool(_ISSUED_CARD.fullmatch(_NOT_DIGIT.sub("", value)))
        and not _OTHER_ID_BEFORE.search(before)
    )


def passes_luhn(value: str, before: str, after: str) -> bool:
    """Check the Luhn sum. stdnum is several times slower, and a row of numbers is checked at each group."""
    digits = value.encode().translate(_DIGIT_VALUES, b" -")
    total = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED))
    return total % 10 == 0 and stands_alone(value, before, after)


def is_cued_card(value: str, before: str, after: str) -> bool:
    """Accept a valid card number or, straight after a word such as "card", a mistyped one."""
    return passes_luhn(value, before, after) or (
        bool(_CARD_BEFORE.search(before)) and is_code(value, before, after)
    )


def is_quoted(value: str, before: str, after: str) -> bool:
    return after[:1] == before[-1]


def is_iban(value: str, before: str, after: str) -> bool:
    """Check an IBAN. The checksum comes first, since stdnum is slow to refuse a long row of codes."""
    if int((value[4:] + value[:4]).upper().translate(_IBAN_DIGITS)) % 97 != 1:
        return False
    from stdnum import iban

    return iban.is_valid(value, check_country=False)


def is_ssn(value: str, before: str, after: str) -> bool:
    from stdnum.us import ssn

    return stands_alone(value, before, after) and ssn.is_valid(value)


def is_dni(value: str, before: str, after: str) -> bool:
    from stdnum.es import dni

    return stands_alone(value, before, after) and dni.is_valid(value) and not _OTHER_ID_BEFORE.search(before)


def is_international_phone(value: str, before: str, after: str) -> bool:
    return not before[-1:].isalnum() and value.count(".") != 1 and not _DATE.match(value, 1)


def is_local_phone(value: str, before: str, after: str) -> bool:
    """Tell whether a number with an area code is a phone's, and not part of a longer row of numbers."""
    return (
        9 <= sum(map(str.isdigit, value)) <= 12
        and not _DIGITS_AROUND.search(f"{before[-2:]}\0{after[:2]}")
        and not before.endswith(("-", ".", "/"))
        and is_code(value, before, after)
        and not _OTHER_ID_BEFORE.search(before)
    )


def is_code(value: str, before: str, after: str) -> bool:
    """Accept a number that follows a cue, unless it is plainly a date, a decimal or another kind of id."""
    return (
        sum(map(str.isdigit, value)) >= (3 if len(value) > 7 else 5)
        and not (_DATE.match(value) or _DECIMAL_OR_IP.fullmatch(value) or _OTHER_ID_BEFORE.search(before))
        and stands_alone(value, before, after)
    )


def is_long_code(value: str, before: str, after: str) -> bool:
    """Accept a long code that lies some way after its cue, unless the words between name another."""
    is_amount = value.isdigit() and (len(value) < 8 or value.endswith("000"))
    return len(value) > 6 and not (is_amount or _OTHER_THING.search(before)) and is_code(value, before, after)


def is_dialled(value: str, before: str, after: str) -> bool:
    """Accept a number after a weak cue, such as "call", if it is grouped, or long and introduced."""
    is_introduced = before.endswith((" at ", " on ", " me ", " to ")) and len(value) >= 10
    return (is_introduced or not value.isdigit()) and is_code(value, before, after)


def is_last_four(value: str, before: str, after: str) -> bool:
    """Tell whether four digits end a card. In "ending in 2025" they are a year, unless a card is named."""
    is_year = _YEAR.fullmatch(value) and not _CARD_ENDING.search(before)
    return not is_year and stands_alone(value, before, after)


def is_not_a_count(value: str, before: str, after: str) -> bool:
    """Accept the number in "I live in 97301.", but not in "it is 15230 miles" or "it is 15000."."""
    return not value.endswith("000") and bool(_PHRASE_END.match(after))


def is_id(value: str, before: str, after: str) -> bool:
    return len(value) > 2 and stands_alone(value, before, after)


def is_login(value: str, before: str, after: str) -> bool:
    return len(value) > 2 and class_of(value) not in "wr" and not _NOT_A_LOGIN.search(value + after[:1])


def is_before_password(value: str, before: str, after: str) -> bool:
    return bool(_PASSWORD_AFTER.match(after))


def is_ip(value: str, before: str, after: str) -> bool:
    """Accept an IP address, unless it is loopback, a network, a mask or a version number."""
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    is_version = _NUMBER_AFTER.match(after) or _VERSION_BEFORE.search(before)
    is_network = value.startswith("255.") or (value.endswith(".0") and after.startswith("/"))
    return not (address.is_loopback or address.is_unspecified or is_version or is_network)


def is_handle(value: str, before: str, after: str) -> bool:
    """Accept `ada_lovelace_1815`, but not `sales_report_2024` or `numpy.float64`."""
    classes = "".join(map(class_of, _LETTERS.findall(value)))
    if classes[0] not in "gGP" and not _TWO_WORDS_AND_A_NUMBER.fullmatch(value):
        return False
    return bool(_HANDLE_CLASSES.fullmatch(classes)) and not after.startswith(("(", "@"))


def looks_secret(value: str, before: str, after: str) -> bool:
    """Refuse an ordinary word ("the password is wrong") and code (`password=args.password`)."""
    if _CODE.fullmatch(value.rstrip("}]")) or _VARIABLE.fullmatch(value):
        return False
    is_emphatic = value[0].isupper() and value[-1] in "!#$*@"
    return is_emphatic or not _PLAIN_WORDS.fullmatch(value)


def is_set_off(value: str, before: str, after: str) -> bool:
    """Accept the secret in "her password, Maple#4410, expires", but not a function's next argument."""
    return after[:1] == "," and bool(_DIGIT.search(value)) and not _ARGUMENT.search(value)


def looks_random(value: str, before: str, after: str) -> bool:
    """Refuse an identifier that only starts like a key, such as `npm_config_registry_url`."""
    return not _IDENTIFIER.fullmatch(value)


def is_signature(value: str, before: str, after: str) -> bool:
    """Refuse code, as in `signature=inspect.signature(f)`, and the words of a search or of a file's name."""
    return bool(_MIXED.search(value)) and not (after.startswith("(") or _WORDS_AND_NUMBERS.fullmatch(value))


def is_email(value: str, before: str, after: str) -> bool:
    """Refuse a file name such as `logo@2x.png`, a repository's user, and a URL's password and host."""
    if _LOGIN_BEFORE.search(before):  # It is a password and a host.
        return False
    return not _NOT_AN_EMAIL.search(value)
