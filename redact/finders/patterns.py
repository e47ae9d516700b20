"""Values that their shape alone gives away."""

from hibernate.redact.finders import checks
from hibernate.redact.searching import rule

EMAIL = r"\w(?:[\w.%+-]|'\w)*(?:@|%40)(?:[A-Za-z\d-]+\.)+[A-Za-z]{2,}"
EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
UK_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}"
CANADIAN_POSTCODE = r"[A-Z]\d[A-Z] \d[A-Z]\d"

_KEY_PREFIXES = (
    r"[sr]k[_-]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|whsec_|hf_|npm_|pypi-|shp[a-z]{2}_|gsk_"
)
_MEANS_OF_PAYMENT = r"(?:[a-z]+_)?card|paypal|wallet|voucher|certificate|bank_account|payment_method"

FINDERS = (
    rule("SECRET", r"://[^\s/:@]*:([^\s/@]+)@"),
    rule("EMAIL", rf"({EMAIL})"),
    rule("EMAIL", r"\b([\w.+-]+ ?[\[(]at[\])] ?[\w-]+(?:(?:\.| ?[\[(]dot[\])] ?| dot )[a-z]+)+)"),
    rule("CARD", r"\b([2-6]\d{3}(?:(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5}|\d{9,15}))\b", checks.is_card),
    rule("CARD", r"\b([2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3})\b", checks.is_card),
    rule("CARD", r"\b([2-6]\d{3}(?:[ -]?\d\d)?[ -]?[*xX][*xX -]{4,14}\d{4})\b"),
    rule("IBAN", r"\b([A-Z]{2}\d\d(?:[A-Z\d]{11,30}|(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?))\b", checks.is_iban),
    rule("IBAN", r"\b([a-z]{2}\d\d[a-z]{0,4}\d{10,26})\b", checks.is_iban),
    rule("SSN", r"\b(\d{3}-\d\d-\d{4})\b", checks.is_ssn),
    rule("SSN", r"(?:\*{3}-\*\*|\b[xX]{3}-[xX]{2})-(\d{4})\b"),
    rule(
        "GOV_ID",
        r"\b([A-Z]{3}[PCHFT][A-Z]\d{4}[A-Z]|[A-Z]{2} \d\d \d\d \d\d [A-D]|\d{3}\.\d{3}\.\d{3}-\d\d)\b",
    ),
    rule("PHONE", rf"(\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}{EXTENSION})\b", checks.is_international_phone),
    rule(
        "PHONE",
        rf"((?:\b(?:00)?1[ .-])?(?:\(\d{{3}}\) ?|\b\d{{3}}[.-])\d{{3}}[ .-]\d{{4}}{EXTENSION})\b",
        checks.stands_alone,
    ),
    rule(
        "PHONE",
        r"((?:\(0?\d{2,4}\) ?|\b0[1-9]\d{0,3}[ .-])\d{2,8}(?:[ .-]\d{2,5}){0,3})\b",
        checks.is_local_phone,
    ),
    rule("IP", r"\b(\d{1,3}(?:\.\d{1,3}){3})\b", checks.is_ip),
    rule("IP", r"(?i)\b([\da-f]{3,4}(?:::?[\da-f]{1,4}){2,7}|[\da-f]{4}::[\da-f]{1,4})\b", checks.is_ip),
    rule("SECRET", rf"\b((?:{_KEY_PREFIXES})[\w-]{{16,}})"),
    rule(
        "SECRET",
        r"\b((?:AKIA|ASIA)[A-Z\d]{16}|(?:AIza|ya29\.|SG\.)[\w.-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    ),
    rule("SECRET", r"\b(?:Bearer|Authorization: (?:Basic|Token)) ([\w.~+/=-]{11,}[\w=])"),
    rule("SECRET", r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:-?[^-\0])*(?:-----END [A-Z ]*-----)?)"),
    rule("SECRET", r"hooks\.slack\.com/services/([\w/]{20,})"),
    rule("USER_ID", r"\b((?:cus|cust|usr|acct)_[A-Za-z]*\d[A-Za-z\d]*|cus_[A-Za-z]{14})\b"),
    rule("USER_ID", r"\b((?i:user|customer|cust|member|patient|emp|mrn)[_-]\d{3,})\b"),
    rule(
        "PAYMENT_ID",
        rf"\b((?:{_MEANS_OF_PAYMENT})_\d{{4,}}|(?:pm|pi|ch|ba|card|tok|src)_[A-Za-z]*\d[A-Za-z\d]{{5,}})\b",
    ),
    rule("USER_ID", r"\b([A-Za-z]{2,20}[._][A-Za-z]{2,20}[._]?\d{2,6})\b", checks.is_handle),
    rule("CARD_LAST4", r"(?:\*{3}|[xX]{4}|\*{4} |[xX*]{4}-)(\d{4})\b"),
    rule("POSTCODE", rf"\b({UK_POSTCODE}|{CANADIAN_POSTCODE})\b"),
)
