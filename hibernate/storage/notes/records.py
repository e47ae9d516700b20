"""Show a note's redacted record, which an earlier detector may have made."""

from typing import Any

from hibernate.snapshot.redaction_policy import new_again, this_detector

DETECTOR = "detector"  # The field of a record that says which detector made it.


def shown_note(record: dict[str, Any]) -> dict[str, Any]:
    """Return a note's record as it is to be shown."""
    shown = {name: value for name, value in record.items() if name != DETECTOR}
    if record.get(DETECTOR) == this_detector():
        return shown
    key = str(shown["key"])
    names = [key, shown["source"], shown["category"], {key: shown["value"]}]
    key, source, category, named = new_again().redact(names)
    return shown | {"key": key, "source": source, "category": category, "value": next(iter(named.values()))}
