"""Second looks at what a pattern matched. Each takes the value and the text just before and after it."""

import ipaddress
import re

# stdnum is imported where it is used: it takes longer to load than all the rest.

_NUMBER_BEFORE = re.compile(r"(\d\.|[\da-f]{4}-|\$)$")
_NUMBER_AFTER = re.compile(r"\.\d|-[\da-f]{4}")
_VERSION_BEFORE = re.compile(r"(?i)(version\W{0,4}|==|\d\.)$")
_ANYONE = re.compile(r"\b(World|There|All|Everyone|Team|Support|Customer|User|Agent|Assistant|Sir|Madam)\b")
_CODE = re.compile(r"[A-Za-z_.]+[(\[].*|[a-z_]+([._][A-Za-z_]+)+|[$<{%].*")


def always(value: str, before: str, after: str) -> bool:
    return True


def stands_alone(value: str, before: str, after: str) -> bool:
    """Not a piece of a decimal, a price or a UUID."""
    return not (_NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(after))


def is_card(value: str, before: str, after: str) -> bool:
    from stdnum import luhn

    return stands_alone(value, before, after) and luhn.is_valid(re.sub(r"\D", "", value))


def is_iban(value: str, before: str, after: str) -> bool:
    from stdnum import iban

    return iban.is_valid(value, check_country=False)


def is_ssn(value: str, before: str, after: str) -> bool:
    from stdnum.us import ssn

    return stands_alone(value, before, after) and ssn.is_valid(value)


def is_phone(value: str, before: str, after: str) -> bool:
    return 8 <= sum(map(str.isdigit, value)) <= 15 and not before[-1:].isdigit() and value.count(".") != 1


def is_ip(value: str, before: str, after: str) -> bool:
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    is_version = _NUMBER_AFTER.match(after) or _VERSION_BEFORE.search(before)
    return not (address.is_loopback or address.is_unspecified or is_version)


def has_digit(value: str, before: str, after: str) -> bool:
    return any(map(str.isdigit, value))


def greets_a_person(value: str, before: str, after: str) -> bool:
    return not _ANYONE.search(value)


def looks_secret(value: str, before: str, after: str) -> bool:
    """Neither an ordinary word ("the password is wrong") nor code (`password=args.password`)."""
    return not (value.isalpha() and value[1:].islower()) and not _CODE.fullmatch(value)
