"""The ways of finding personal values in free text."""

from hibernate.redact.finders import addresses, cues, labels, names, patterns, reprs, tables
from hibernate.redact.searching import Finders

# Of two equal spans the first decides the kind, so what a text says about a value comes before its shape.
FINDERS = Finders(
    (
        *reprs.FINDERS,
        *tables.FINDERS,
        *cues.FINDERS,
        *labels.FINDERS,
        *patterns.FINDERS,
        *addresses.FINDERS,
        *names.FINDERS,
    )
)
