"""The rules for values that can be recognised by their shape alone."""

from hibernate.redact.finders import checks
from hibernate.redact.finders.shapes import CANADIAN_POSTCODE, EXTENSION, IBAN_COUNTRIES, UK_POSTCODE
from hibernate.redact.searching import Rules, rule
from hibernate.redact.spans import Guess

_MEANS_OF_PAYMENT = r"(?:[a-z]+_)?card|paypal|wallet|voucher|certificate|bank_account|payment_method"
_INDIAN_PAN = r"[A-Z]{3}[PCHFT][A-Z]\d{4}[A-Z]"
_UK_INSURANCE_NUMBER = r"[A-Z]{2} \d\d \d\d \d\d [A-D]"
_ITALIAN_TAX_CODE = r"[A-Z]{6}\d\d[A-EHLMPR-T][0-7]\d[A-Z]\d{3}[A-Z]"
_MEXICAN_IDS = r"[A-Z]{4}\d\d[01]\d[0-3]\d(?:[HM][A-Z]{5}[A-Z\d]\d|[A-Z][A-Z\d]{2}|\d[A-Z][A-Z\d])"
_SPANISH_IDS = r"[XYZ]\d{7}[A-Z]|\d\d\.\d{3}\.\d{3}-[A-Z]"
_CHINESE_ID = r"[1-8][1-7]\d{4}(?:19[2-9]|20[0-2])\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dXx]"
_BRAZILIAN_CNPJ = r"\d\d\.\d{3}\.\d{3}/\d{4}-\d\d"
_BRAZILIAN_CPF = r"\d{3}\.\d{3}\.\d{3}-\d\d"

# Every rule needs a digit, "@", "_", "at]" or "at)".
RULES = Rules(
    rule(
        "EMAIL",
        r"\w(?:[\w.+-]|'\w|%[G-Zg-z])*(?:@|%40)(?:[A-Za-z\d-]+\.)+[A-Za-z]{2,}",
        checks.is_email,
        retry=False,
    ),
    rule("EMAIL", r"\b(?:[\w.+-]+ ?[\[(]at[\])] ?[\w-]+(?:(?:\.| ?[\[(]dot[\])] ?| dot )[a-z]+)+)"),
    rule("CARD", r"\b[2-6]\d{3}(?:(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5}|\d{9,15})\b", checks.is_card),
    rule("CARD", r"\b[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3}\b", checks.is_card),
    rule("CARD", r"\b(?:[2-6]\d{3}(?:[ -]?\d\d)?[ -]?[*xX][*xX -]{4,14}\d{4})\b"),
    rule("IBAN", r"\b(?:[A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?))\b", checks.is_iban),
    rule("IBAN", r"\b(?:[a-z]{2}\d\d[a-z]{0,4}\d{10,26})\b", checks.is_iban),
    rule(Guess("IBAN"), rf"\b(?:{IBAN_COUNTRIES})\d\d [A-Z\d]{{4}}(?: \d{{4}}){{2,6}}(?: \d{{1,3}})?\b"),
    rule("SSN", r"\b(?:\d{3}-\d\d-\d{4})\b", checks.is_ssn),
    rule("SSN", r"(?:\*{3}-\*\*|\b[xX]{3}-[xX]{2})-\d{4}\b|\b\d{3}-(?:XX|\d\d)-X{4,5}\b"),
    rule("PAYMENT_ID", r"\bbc1[ac-hj-np-z02-9]{25,60}\b"),
    rule(
        Guess("GOV_ID"),
        rf"\b(?:{_ITALIAN_TAX_CODE}|{_MEXICAN_IDS}|{_SPANISH_IDS}|{_BRAZILIAN_CNPJ}|{_CHINESE_ID})\b",
    ),
    rule(Guess("GOV_ID"), r"\b\d{8}-?[A-Z]\b", checks.is_dni),
    rule("GOV_ID", rf"\b(?:{_INDIAN_PAN}|{_UK_INSURANCE_NUMBER}|{_BRAZILIAN_CPF})\b"),
    rule("PHONE", rf"(?:\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}{EXTENSION})\b", checks.is_international_phone),
    rule(
        "PHONE",
        rf"(?:(?:\b(?:00)?1[ .-])?(?:\(\d{{3}}\) ?|\b\d{{3}}[.-])\d{{3}}[ .-]\d{{4}}{EXTENSION})\b",
        checks.stands_alone,
    ),
    rule("PHONE", r"(?:\(0?\d{2,4}\) ?\d{2,8}(?:[ .-]\d{2,5}){0,3})\b", checks.is_local_phone),
    rule(
        "PHONE", r"(?:^|[^\w:./-])(0[1-9]\d{0,3}[ .-]\d{2,8}(?:[ .-]\d{2,5}){0,3})\b", checks.is_local_phone
    ),
    rule(
        "PHONE",
        r"(\+?\(?\d(?:[ .()-]{0,2}\d){6,14})[ (-]+(?i:office|fax|mobile|cell|home|work)\b",
        checks.is_dialled,
    ),
    rule("CARD_LAST4", r"\b(?:my|the) (\d{4}) (?i:card|visa|mastercard|amex)\b", checks.is_last_four),
    rule("CVV", r"\b(\d{3,4}) (?i:(?:is )?(?:on the back|the cv[vc]))\b", checks.stands_alone),
    # A longer row of numbers is taken whole, so that it is refused once and not at every dot.
    rule("IP", r"\b\d{1,3}(?:\.\d{1,3}){3}(?:\.\d+)*\b", checks.is_ip, retry=False),
    rule("IP", r"(?i)\b(?:[\da-f]{3,4}(?:::?[\da-f]{1,4}){2,7}|[\da-f]{4}::[\da-f]{1,4})\b", checks.is_ip),
    rule("USER_ID", r"\b(?:(?:cus|cust|usr|acct)_[A-Za-z]*\d[A-Za-z\d]*|cus_[A-Za-z]{14})\b"),
    rule("USER_ID", r"\b(?:(?i:user|customer|cust|member|patient|emp|mrn)[_-]\d{3,})\b"),
    rule("PAYMENT_ID", rf"\b(?:{_MEANS_OF_PAYMENT})_\d{{4,}}\b"),
    rule("PAYMENT_ID", r"\b(?:(?:pm|pi|ch|ba|card|tok|src)_[A-Za-z]*\d[A-Za-z\d]{5,})\b"),
    rule("USER_ID", r"\b[A-Za-z]{2,20}[._][A-Za-z]{2,20}[._]?\d{2,6}\b", checks.is_handle),
    rule("CARD_LAST4", r"(?:\*{3}|[xX]{4}[ -]?|\*{4}[ -])(\d{4})\b"),
    rule("POSTCODE", rf"\b(?:{UK_POSTCODE}|{CANADIAN_POSTCODE})\b"),
)
