"""The rules with which a user adds to the built-in detection, and makes exceptions to it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import re2
from ahocorasick_rs import AhoCorasick

from hibernate.errors import BadSetting
from hibernate.redact.annotations import PERSONAL, Field, check_kind
from hibernate.redact.characters import is_in_word, lowercase
from hibernate.redact.field_names import words_of
from hibernate.redact.spans import KINDS, Span
from hibernate.redact.tokens import KIND

Detector = Callable[[str], Iterable[tuple[int, int, str]]]

# After `name:` or `name=` in text that is not JSON, such as a repr in an exception's message.
_AFTER_LABEL = (
    r"""\\?["']?\s?[:=]\s*(?:\\?"(?P<value>[^"\\\n]+)|'(?P<value2>[^'\n]+)|(?P<value3>[^\s"',;&)}\]]+))"""
)


class DetectorFailed(Exception):
    """A user's detector failed. The message leaves out its exception's text, which may quote the input."""


class Rules:
    """Custom redaction rules. HIBERNATE_REDACT_RULES names an instance, as `module:name`.

    fields: names whose values are all personal, or a kind for each.
    patterns: an RE2 pattern for each kind. A group named `value` hides only that part of a match.
    allow: values that are not personal, in any case.
    detectors: functions from a text to `(start, end, kind)` triples. Any thread may call them.
    kinds: those of annotations and detectors that HIBERNATE_REDACT_DROP is to accept.
    """

    def __init__(
        self,
        *,
        fields: Iterable[str] | Mapping[str, str] = (),
        patterns: Mapping[str, str] | None = None,
        allow: Iterable[str] = (),
        detectors: Iterable[Detector] = (),
        kinds: Iterable[str] = (),
    ) -> None:
        named = fields if isinstance(fields, Mapping) else dict.fromkeys(_texts(fields, "fields"), PERSONAL)
        self._fields = {_field_key(name): check_kind(named[name]) for name in _texts(named, "fields")}
        if not isinstance(patterns, Mapping | None):
            raise BadSetting('patterns= takes a pattern for each kind, as in {"BADGE": r"B-\\d{6}"}.')
        self._patterns = [(check_kind(kind), _compile(kind, text)) for kind, text in (patterns or {}).items()]
        self._patterns += [(kind, _labelled(key, kind)) for key, kind in self._fields.items()]
        allowed = sorted({lowercase(value.strip()) for value in _texts(allow, "allow")})
        self._allowed = AhoCorasick(allowed) if allowed else None
        if allowed:  # Otherwise another attribute would change the fingerprint that saved rules have.
            self._allowed_values = allowed
        self._detectors = _listed(detectors, "detectors")
        if not all(map(callable, self._detectors)):
            raise BadSetting("detectors= takes functions from a text to (start, end, kind) triples.")
        own = (*(kind for kind, _ in self._patterns), *map(check_kind, _listed(kinds, "kinds")))
        self.kinds = KINDS | {PERSONAL, *own}

    def kind_of_field(self, name: str) -> str:
        """Return the kind that a field is marked with, or an empty string.

        A rule for `badge` also covers `Badge` and `visitorBadge`, but not `badge_colour`.
        """
        if type(name) is Field:
            return name.kind
        if not self._fields:
            return ""
        words = _field_key(name).split()
        endings = (" ".join(words[start:]) for start in range(len(words)))
        return next(filter(None, map(self._fields.get, endings)), "")

    def match_patterns(self, text: str) -> Iterator[Span]:
        """Yield the matches of the user's patterns, and the values that follow a marked field's name."""
        for kind, pattern in self._patterns:
            groups = [number for name, number in pattern.groupindex.items() if name.startswith("value")]
            for match in pattern.finditer(text):
                start, end = max(map(match.span, groups or [0]))
                if start < end:
                    yield Span(start, end, kind)

    def run_detectors(self, text: str) -> Iterator[Span]:
        """Yield the spans from the user's detectors. Raise `DetectorFailed` if one fails."""
        for detector in self._detectors:
            name = getattr(detector, "__name__", type(detector).__name__)
            try:
                spans = [Span(start, end, kind) for start, end, kind in detector(text)]
            except BaseException as error:  # Not even an exit may cost the agent its snapshot.
                if isinstance(error, KeyboardInterrupt):
                    raise
                raise DetectorFailed(f"the detector `{name}` raised {type(error).__name__}") from None
            if not all(_fits(span, text) for span in spans):
                raise DetectorFailed(f"the detector `{name}` gave a span or a kind that cannot be used")
            yield from (Span(int(start), int(end), kind) for start, end, kind in spans if start < end)

    def allowed_ranges(self, text: str) -> list[tuple[int, int]]:
        """Return the sorted ranges at which allowed values occur as whole words."""
        if self._allowed is None:
            return []
        return sorted(
            (start, end)
            for _, start, end in self._allowed.find_matches_as_indexes(lowercase(text), overlapping=True)
            if not (is_in_word(text[start - 1 : start]) or is_in_word(text[end : end + 1]))
        )


def searches_text(rules: Rules) -> bool:
    """Tell whether the rules may find something in a text that has no field's name to go by."""
    return bool(rules._patterns or rules._detectors)


def describe(rules: Rules) -> tuple[str, bool]:
    """Return a text that differs for any other rules, and whether that holds only within this process."""
    patterns = [(kind, pattern.pattern) for kind, pattern in rules._patterns]
    allowed, detectors = getattr(rules, "_allowed_values", ()), list(map(id, rules._detectors))
    return ascii((rules._fields, patterns, allowed, detectors)), bool(detectors)


def _fits(span: Span, text: str) -> bool:
    if not (
        hasattr(span.start, "__index__") and hasattr(span.end, "__index__") and isinstance(span.kind, str)
    ):
        return False
    return 0 <= span.start <= span.end <= len(text) and bool(KIND.fullmatch(span.kind))


def _listed(values: Any, what: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise BadSetting(f"{what}= takes a list, even for a single entry.")
    return list(values)


def _texts(values: Iterable[str], what: str) -> list[str]:
    listed = _listed(values, what)
    if not all(isinstance(value, str) and value.strip() and value.isprintable() for value in listed):
        raise BadSetting(f"Each entry of {what}= must be one line of text, and not empty.")
    return listed


def _field_key(name: str) -> str:
    words = words_of(name) if name.isascii() else " ".join(re.findall(r"[^\W_]+", name[-80:].lower()))
    return words or name[-80:]


def _labelled(key: str, kind: str) -> Any:
    """Return a pattern for the value after a field's name in text that is not JSON."""
    name = "[ _-]?".join(map(re2.escape, key.split()))
    return _compile(kind, rf"(?i)(?:^|[^\pL\d]){name}{_AFTER_LABEL}")


def _compile(kind: str, pattern: object) -> Any:
    if not isinstance(pattern, str):
        raise BadSetting(f"The pattern for {kind} must be a string, not {type(pattern).__name__}.")
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except (re2.error, UnicodeError) as error:
        why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise BadSetting(
            f"The pattern for {kind} cannot be used: {why}. Patterns are RE2's, which has no lookaround "
            "or backreferences. To hide part of a match, put it in (?P<value>...)."
        ) from None
    if compiled.fullmatch(""):
        raise BadSetting(f"The pattern for {kind} matches empty text. Make it need at least one character.")
    return compiled
