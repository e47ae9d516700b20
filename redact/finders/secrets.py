"""Passwords, API keys and other credentials."""

from hibernate.redact.finders import checks
from hibernate.redact.finders.cues import SHAPES
from hibernate.redact.searching import rule

_PREFIXES = (
    r"[sr]k[_-]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|whsec_|hf_|npm_|pypi-|shp[a-z]{2}_|gsk_|AIza|"
    r"ya29\.|SG\."
)
_NAMES = r"(?i:pass(?:word|code|phrase)|(?:api|secret|access) (?:key|token))"
_IS = r"(?: (?:for|to|of|on) (?:[\w@.]+ ){0,2}(?:is|was)| is| was| to)?"
_SECRET = SHAPES["SECRET"]

FINDERS = (
    rule("SECRET", r"://[^\s/:@]*:([^\s/@]+)@"),
    rule("SECRET", rf"\b((?:{_PREFIXES})[\w-]{{16}}(?:\.?[\w-])*)", checks.looks_random, retry=False),
    rule("SECRET", r"\b(A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    rule(
        "SECRET",
        r"\b(?:Bearer|Authorization: (?:Basic|Token)) ([\w.~+/=-]{11,}[\w=])",
        checks.looks_random,
        retry=False,
    ),
    rule("SECRET", r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:-?[^-\0])*(?:-----END [A-Z ]*-----)?)"),
    rule("SECRET", r"hooks\.slack\.com/services/([\w/]{20,})"),
    rule("SECRET", rf"\b{_NAMES}{_IS} ['\"]([^\s'\"\0]{{3,}})['\"]"),
    rule("SECRET", rf"\b{_NAMES}{_IS}:? [(`]?({_SECRET})", checks.looks_secret, retry=False),
    rule("SECRET", rf"@[\w.-]+\.[a-z]+'? / '?({_SECRET})", checks.looks_secret, retry=False),
    rule("SECRET", rf"--(?:password|token|api-key|secret) ({_SECRET})", checks.looks_secret, retry=False),
)
