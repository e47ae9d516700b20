"""The phrases, or *cues*, that announce a personal value: "born on ...", "my passport number is ..."."""

from itertools import product
from typing import NamedTuple

from hibernate.redact.finders import checks
from hibernate.redact.finders.shapes import SHAPES
from hibernate.redact.searching import Check, compiled, passes
from hibernate.redact.spans import Guess, Span

MAX_REACH = 300  # The most characters from a cue to the end of its value.

_MARKS = r"[ \t\n:#*'\"`().,?=-]"
_LINKS = r"(?i:s|is|was|are|be|it|its|number|num|no|code|id|card|on|to|at|as|in|with|of|should|now)"
_NEAR = rf"(?:{_MARKS}+{_LINKS})*{_MARKS}+"
_WITHIN_A_FEW_WORDS = rf"(?:{_MARKS}+{_LINKS})*(?:[ ,(']+[A-Za-z]+){{0,3}}?{_NEAR}"
# A clause may lie between a cue and a value that is long enough to be little else.
_WITHIN_A_CLAUSE = r"(?:'s)?(?:[ ,(]+(?:[MD]rs?\.|Ms\.|[A-Za-z][A-Za-z']*)){0,8}?[ ,:(#'\"*`-]+"
_WHOM = r"(?: (?:me|us|him|her|them|back))*(?: (?:at|on|to|from))?:? "
_ENDING = rf"(?: number)? end(?:ing|s){_NEAR}"
_IS = (
    r"(?:(?: (?:for|to|of|on)(?: [\w@.'-]+){1,4})?(?: (?:is|was|has been|had been|will be|being))?"
    r"(?: (?:now|still|currently|(?:set|reset|changed|updated) to|(?:listed|stored|saved|given) as|to))?|"
    r" like| such as)"
)
_PASSWORD = r"[^\s'\"`,;\]\0]{3,}[^\s'\"`,;&.):\]\0]"  # Outside a query, it may hold an ampersand.
_LOGIN = r"[\w.-]*\w"
_LONG_CODE = r"[A-Za-z-]*\d[A-Z\d-]{4,}[A-Z\d]\b"
_ZIP, _FOUR_DIGITS = r"\d{5}(?:-\d{4})?\b", r"\d{4}\b"


class Cue(NamedTuple):
    """Phrases that announce one kind of value, and how to read the value after them."""

    kind: str
    phrases: list[str]  # Those in capitals must be written so; the rest match in any case.
    pattern: str  # This matches what follows a phrase. Its one group is the value.
    check: Check | None
    has_digit: bool

    def find(self, view: str, position: int) -> Span | None:
        """Return the value after a phrase that ends at `position`, or None."""
        found = compiled(self.pattern).match(view, position, position + MAX_REACH)
        return Span(*found, self.kind) if found and passes(self.check, view, *found) else None


def _cue(
    kind: str,
    phrases: str,
    gap: str = _NEAR,
    check: Check | None = None,
    shape: str = "",
    *,
    digit: bool = True,
    is_sure: bool = True,
) -> Cue:
    """Build a cue. Commas separate phrases, and slashes a word's choices: "tax/voter id, passport"."""
    choices = ([word.split("/") for word in phrase.split()] for phrase in phrases.split(","))
    spelled = [" ".join(words) for choice in choices for words in product(*choice)]
    return Cue(kind if is_sure else Guess(kind), spelled, f"{gap}({shape or SHAPES[kind]})", check, digit)


_SSN = "ssn, social security, my social"
_GOVERNMENT_IDS = (
    "passport, driver/drivers/driver's/driving license/licence, license/licence number/no/plate, aadhar, "
    "aadhaar, national insurance, medicare, medicaid, id/identity/identification/pan/nhs/vat number/no/card, "
    "tax/taxpayer/national/voter/government/state/personal id/number/identity/identification, "
    "TIN/ITIN/ATIN/EIN/SIN/NINO/DL/CPF/DNI/NRIC/TFN/PPS/PPSN/NPI/DEA/GSTIN/UAN/UTR/CNIC/NIN/"
    "BVN/VIN/OIB/CNP/NIK/NIDA/CPR/HETU/TCKN/JMBG/EMSO/EGN/AMKA/TAJ/CCCD/CMND/SSS/ABN, "
    "car/vehicle reg, passports, "
    "visa/permit/registration/immigration/alien/enrollment/enrolment/document number/no, "
    "green/ration card, residence/residency/work permit, birth certificate, number/with plate, "
    "social insurance, "
    "military/tribal/federal/citizen/resident/emirates/veteran/photo/license/licence/driver id, "
    "tax file/reference, id/identification/license/licence numbers, tax/voter/national ids"
)
_BANK_ACCOUNTS = (
    "bank/checking/savings account/details, account/acct/acc/routing number/num/no, accnum, sort code, ifsc, "
    "BSB/ABA/MICR/CLABE, account/routing numbers, bank accounts, "
    "loan/mortgage/transit/pension/brokerage/retirement number/no/account"
)
_HOLDERS = (
    "user/customer/client/member/membership/account/patient/employee/student/subscriber/policy/insurance/"
    "loyalty/flyer id/number/no/#, medical record, userid, username, mrn"
)
_RARER_HOLDERS = (
    "badge/staff/personnel/payroll/worker/contractor/applicant/beneficiary/claimant/inmate/roll/medicaid/"
    "policyholder/taxpayer/donor/login/consumer id/number/no, "
    "medical/patient/health/personnel file/chart/record/id, "
    "health plan/card/insurance, patient/employee/student/member/insurance/policy id/ids/number/numbers, "
    "insurance policy, library card"
)
_BRANDS = "visa/mastercard/amex/discover/maestro/diners/jcb, master card, american express"
_LAST_DIGITS = f"ending, ends in/with, last four/4, credit/debit/my/the/your card, {_BRANDS}"
_CALLING = (
    "call/calls/called/calling/text/texts/texted/reach/reached/contact/contacted/dial/ring/answer/answering/"
    "message/messages/sms"
)
_PASSWORDS = "password/passwords/passcode/passphrase/pwd/passwd/pw, api/secret/access key/token"

_LOGINS = "username, user name is/was, login/screen name, login id, logged/logs/signed/log/sign in as"
_NETWORKS = "instagram/twitter/tiktok/telegram/venmo/snapchat/discord/handle"

CUES = (
    _cue("DOB", "born, date of birth, birth date/day, birthdate/birthday/dob/d.o.b", _WITHIN_A_FEW_WORDS),
    _cue("SSN", _SSN, _WITHIN_A_FEW_WORDS),
    _cue("SSN", _SSN, _ENDING, shape=_FOUR_DIGITS),
    _cue("IBAN", "iban", _WITHIN_A_FEW_WORDS),
    _cue("GOV_ID", _GOVERNMENT_IDS, _WITHIN_A_FEW_WORDS, checks.is_code),
    _cue("GOV_ID", "PAN", shape=r"[A-Z]{3,}\d[A-Z\d]{2,}\b"),  # India's. One of digits alone is a card's.
    _cue("ACCOUNT", _BANK_ACCOUNTS, _WITHIN_A_FEW_WORDS, checks.is_code),
    _cue(
        "GOV_ID",
        f"{_GOVERNMENT_IDS}, {_SSN}, ssns",
        _WITHIN_A_CLAUSE,
        checks.is_long_code,
        _LONG_CODE,
        is_sure=False,
    ),
    _cue(
        "ACCOUNT",
        f"{_BANK_ACCOUNTS}, accounts, iban, account at/with",
        _WITHIN_A_CLAUSE,
        checks.is_long_code,
        _LONG_CODE,
        is_sure=False,
    ),
    _cue("USER_ID", _RARER_HOLDERS, _WITHIN_A_FEW_WORDS, checks.is_code, SHAPES["GOV_ID"]),
    _cue("GOV_ID", "license/licence/number/with plate", _NEAR, shape=r"[A-Z\d]{2,4}[ -]?[A-Z\d]{3,4}\b"),
    _cue("ACCOUNT", "account/acct/routing/ACC", check=checks.is_code),
    _cue("ACCOUNT", "account/iban", _ENDING, shape=_FOUR_DIGITS),
    _cue("ACCOUNT", "SWIFT/BIC", shape=r"[A-Z]{6}[A-Z\d]{2}(?:[A-Z\d]{3})?\b", digit=False),
    _cue("CARD", f"card/cards/cc, {_BRANDS}", _WITHIN_A_FEW_WORDS, checks.is_cued_card),
    _cue("CARD_LAST4", _LAST_DIGITS, rf"(?: digits)?(?: of [a-z ]*card)?{_NEAR}", checks.is_last_four),
    _cue("CVV", "cvv/cvv2/cvc/cvc2/ccv, security code, code/digits on the back", check=checks.stands_alone),
    _cue(
        "PHONE",
        "phone/telephone/cellphone/mobile/cell/tel/fax/whatsapp/landline, my/contact number, direct line",
        _WITHIN_A_FEW_WORDS,
        checks.is_code,
    ),
    _cue("PHONE", _CALLING, _WHOM, checks.is_dialled),
    _cue(
        "POSTCODE",
        "zipcode/postcode/eircode, zip/post/postal code, my/the/and zip",
        check=checks.stands_alone,
    ),
    _cue("POSTCODE", "zip/zipcode/postcode/postal", r"[^\d\n$#\0]*[ :*(]", checks.is_not_a_count, _ZIP),
    _cue("POSTCODE", "live/living/reside/based in/at", r"[A-Za-z, ]* \(?", checks.is_not_a_count, _ZIP),
    # A bare answer of five digits is most often to "what is your zip code?".
    _cue("POSTCODE", "it's/try/actually, it is, it should/might/must be", " ", checks.is_not_a_count, _ZIP),
    _cue("USER_ID", _HOLDERS, check=checks.is_id),
    _cue("USER_ID", _LOGINS, r"(?: is| was)? ['\"`(]?", checks.is_login, _LOGIN, digit=False),
    _cue("ACCOUNT", "", check=checks.is_code)._replace(phrases=["a/c"]),  # Its slash is not a choice.
    _cue("USER_ID", _NETWORKS, r"(?: (?:handle|is|at|as))*:? @", checks.is_login, _LOGIN, digit=False),
    _cue(
        "USER_ID",
        "credentials",
        r"(?: were| are| like|:)? ['\"]?",
        checks.is_before_password,
        _LOGIN,
        digit=False,
    ),
    _cue(
        "SECRET",
        "credentials",
        rf"(?: were| are| like|:)? ['\"]?{_LOGIN}['\"]? / ['\"]?",
        checks.looks_secret,
        digit=False,
    ),
    _cue(
        "SECRET",
        "security/secret answer",
        r"(?: is| was)?:? ['\"]",
        checks.is_quoted,
        r"[^'\"\n\0]{2,40}",
        digit=False,
    ),
    _cue("PAYMENT_ID", "upi/vpa", r"[^@\n\0]{0,40}[ '\"(]", shape=r"[\w.-]+@[a-z]{2,}\b", digit=False),
    _cue("PAYMENT_ID", "payment/paypal/wallet id, payment method id, gift card id", check=checks.is_id),
    _cue("PAYMENT_ID", "card/voucher/certificate/paypal", check=checks.is_code, shape=r"\d{6,11}\b"),
    _cue(
        "SECRET",
        "pin/otp, verification/one-time/2fa/access/login/lockbox/door/gate/alarm code",
        rf"(?: (?:was |has been )?(?:set|reset|changed))?{_NEAR}",
        checks.stands_alone,
        r"\d{4,8}\b",
    ),
    _cue(
        "SECRET",
        _PASSWORDS,
        rf"{_IS} ['\"]",
        checks.is_quoted,
        r"[^\s'\"\0]{3,}(?: [^\s'\"\0]+){0,7}",
        digit=False,
    ),
    _cue("SECRET", _PASSWORDS, rf"{_IS}:? [(`]?", checks.looks_secret, _PASSWORD, digit=False),
    _cue("SECRET", _PASSWORDS, ", ", checks.is_set_off, _PASSWORD, digit=False),
    _cue("SECRET", "--password/--token/--api-key/--secret", " ", checks.looks_secret, digit=False),
)
