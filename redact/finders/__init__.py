"""The ways of finding personal values in free text."""

from hibernate.redact.finders import addresses, cues, labels, names, patterns, reprs, secrets, tables
from hibernate.redact.searching import Finders, group

# Of two equal spans the first decides the kind, so what a text says about a value comes before its shape.
FINDERS = Finders(
    (
        *reprs.FINDERS,
        *tables.FINDERS,
        group(secrets.GATE, secrets.FINDERS),
        group(cues.GATE, cues.FINDERS),
        *labels.FINDERS,
        group(patterns.GATE, patterns.FINDERS),
        group(addresses.GATE, addresses.FINDERS),
        *names.FINDERS,
    )
)
