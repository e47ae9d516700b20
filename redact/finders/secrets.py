"""The rules for credentials that can be recognised by their shape."""

import re

from hibernate.redact.finders import checks
from hibernate.redact.finders.shapes import SHAPES
from hibernate.redact.searching import Rules, rule

_KEY_PREFIXES = (
    *("sk-", "sk_", "rk_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "xoxb-", "xoxp-"),
    *("xoxa-", "xapp-", "whsec_", "hf_", "npm_", "pypi-", "shpat_", "gsk_", "AIza", "ya29.", "SG."),
)
_KEY = rf"\b((?:{'|'.join(map(re.escape, _KEY_PREFIXES))})[\w-]{{16}}(?:\.?[\w-])*)"
_BEARER = r"\b(?:Bearer|Authorization: (?:Basic|Token)) ([\w.~+/=-]{11,}[\w=])"
# What makes a link work for whoever holds it: S3, GCS, Azure, CloudFront, OSS, COS, Akamai, OAuth and so on.
_SIGNING_WORDS = (
    "signature",
    "sig",
    "sign",
    "hmac",
    "credential",
    "tempauth",
    "authkey",
    "auth_key",
    "rlkey",
)
_SIGNING_NAMES = (*_SIGNING_WORDS, "security-token", "awsaccesskeyid", "ossaccesskeyid", "oauth_token")
_SIGNED = rf"(?i)(?:^|[?&;~,\s])(?:[\w-]*[_-])?(?:{'|'.join(_SIGNING_NAMES)})=([\w%+/=~.-]{{11,}}[\w=~-])"
# These names are too common to trust outside a URL's query, or with a short value.
_IN_QUERY = ("s", "hm", "oh", "mac", "key", "code", "token", "jwt", "auth", "verify", "ticket")
_QUERY_SECRET = rf"[?&](?:amp;)?(?:{'|'.join(_IN_QUERY)})=([\w%+/=~.-]{{23,}}[\w=~-])"

# Every rule needs one of these, or an "@" or a "=".
PREFIXES = (
    *_KEY_PREFIXES,
    "AKIA",
    "ASIA",
    "eyJ",
    "Bearer ",
    "Authorization:",
    "BEGIN ",
    "hooks.slack",
)
RULES = Rules(
    rule("SECRET", r"://[^\s/:@]*:([^\s/@]+)@"),
    rule("SECRET", _KEY, checks.looks_random, retry=False),
    rule("SECRET", r"\b(A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    rule("SECRET", _BEARER, checks.looks_random, retry=False),
    rule("SECRET", r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:-?[^-\0])*(?:-----END [A-Z ]*-----)?)"),
    rule("SECRET", _SIGNED, checks.is_signature, retry=False),
    rule("SECRET", _QUERY_SECRET, checks.is_signature, retry=False),
    rule("SECRET", r"hooks\.slack\.com/services/([\w/]{20,})"),
    rule("SECRET", rf"@[\w.-]+\.[a-z]+'? / '?({SHAPES['SECRET']})", checks.looks_secret, retry=False),
)
