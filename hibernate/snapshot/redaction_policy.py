"""Load the redaction rules that the settings name, and drop the kinds of data that may not be kept."""

import functools
import os
from contextvars import ContextVar
from typing import Any, NamedTuple

from hibernate.errors import BadSetting
from hibernate.redact import Rules
from hibernate.redact.again import Again
from hibernate.redact.dropping import Dropper
from hibernate.redact.plain import StandIns
from hibernate.redact.redactor import Redactor
from hibernate.redact.swapping import Swap
from hibernate.redact.tokens import without_numbers
from hibernate.redact.trees import Marker
from hibernate.redact.version import detector_version
from hibernate.settings import load_settings
from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.modules import find_attribute, find_module
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.workspace_names import only_looking

_RULES, _DROP = "HIBERNATE_REDACT_RULES", "HIBERNATE_REDACT_DROP"
_OTHER_LANGUAGES = "HIBERNATE_REDACT_OTHER_LANGUAGES"

# Stand-ins that keep a walk over a value from reading histories and artifacts.
UNOPENED: StandIns = dict.fromkeys((Lazy, Ref), lambda value, path: Marker(f"<{type(value).__name__}>"))

# One for each wake, so that a value keeps its token for as long as the agent holds it.
wake_dropper: ContextVar[Dropper | None] = ContextVar("hibernate_dropper", default=None)


class Policy(NamedTuple):
    """The redaction rules, and the kinds of data that are never stored."""

    rules: Rules
    dropped: frozenset[str]

    def new_dropper(self) -> Dropper | None:
        return Dropper(self.rules, self.dropped) if self.dropped else None


def policy() -> Policy:
    """Return the policy, or raise `BadSetting`. Whatever writes state calls this as it starts."""
    # Reading all the settings takes longer than appending to a history.
    return _policy(os.environ.get(_RULES), os.environ.get(_DROP))


@functools.lru_cache(1)
def _policy(*variables: str | None) -> Policy:
    """Load the policy. `variables` serve only as the cache's key."""
    settings = load_settings()
    rules = _import_rules(settings.redact_rules) if settings.redact_rules else Rules()
    dropped = frozenset(settings.redact_drop.upper().replace(",", " ").split())
    if unknown := sorted(dropped - rules.kinds):
        raise BadSetting(
            f"{_DROP} names {unknown[0]!r:.80}, which is not a kind. "
            f"These are: {', '.join(sorted(rules.kinds))}."
        )
    return Policy(rules, dropped)


def _import_rules(address: str) -> Rules:
    module, _, name = address.partition(":")
    if not (module and name):
        raise BadSetting(f"{_RULES} must be module:name, such as privacy:rules, not {address!r:.80}.")
    try:
        rules = find_attribute(find_module(module, was_script=False), name)
    except BadSetting:
        raise
    except Exception as error:
        raise BadSetting(f"{_RULES} names {address}, which cannot be imported: {error!r}.") from error
    if not isinstance(rules, Rules):
        raise BadSetting(f"{_RULES} must name a hibernate.redact.Rules, not a {type(rules).__name__}.")
    return rules


def current_dropper() -> Dropper | None:
    return wake_dropper.get() or policy().new_dropper()


def withholds() -> bool:
    """Tell whether text in a language that is not covered is withheld. This imports no rules."""
    return _withholds(os.environ.get(_OTHER_LANGUAGES))


@functools.lru_cache(1)
def _withholds(variable: str | None) -> bool:
    return load_settings().redact_other_languages == "withhold"


def this_detector() -> str:
    """Return the name under which what is redacted here and now is stored."""
    return detector_version(withholds())


def new_redactor(
    vault: bytes | None = None,
    dropper: Dropper | None = None,
    readings: bytes | None = None,
    *,
    seals: bool = False,
) -> Redactor:
    """Return a redactor that follows the settings. One `seals` only if its vault is stored."""
    rules, dropper = policy().rules, dropper or current_dropper()
    return Redactor(
        vault, rules=rules, dropper=dropper, readings=readings, withholds=withholds(), seals=seals
    )


def new_learner() -> Redactor:
    """Return a redactor that only learns. It takes its guesses at names in any language."""
    return Redactor(rules=policy().rules, dropper=current_dropper(), withholds=False)


def new_again() -> Again:
    """Return what redacts the work of an earlier detector."""
    try:
        rules = policy().rules
    except BadSetting:  # Showing a record needs none of the user's code, and the rules have had their turn.
        rules = Rules()
    return Again(rules, withholds=withholds())


def redact_without_vault(text: str) -> str:
    """Redact a text for which no vault is kept, so that its tokens have no numbers."""
    try:
        return without_numbers(new_redactor().text(text))
    except BadSetting as error:  # As under a stock RQ worker, which has no start-up of ours.
        return str(error)


def swap_for(named: object, shared: Shared | None = None) -> Swap | None:
    """Return what replaces dropped values during pickling, or None if no kind is dropped.

    `named` holds what is about to be pickled, under the names that it has.
    """
    if not (dropper := current_dropper()):
        return None
    with only_looking():
        swap = Swap(dropper, named, UNOPENED)
    swap.keep(shared.values() if shared else ())
    return swap


def without_dropped(value: Any) -> Any:
    """Return a text, or a dict of texts, without the kinds that are dropped."""
    if not (swap := swap_for(value)):
        return value
    return {swap(name): swap(text) for name, text in value.items()} if type(value) is dict else swap(value)
