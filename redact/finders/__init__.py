"""The ways of finding personal values in free text."""

from hibernate.redact.finders import (
    addresses,
    cues,
    labels,
    name_cues,
    names,
    patterns,
    reprs,
    secrets,
    tables,
)
from hibernate.redact.searching import Finders, group

# Of two equal spans the first decides the kind, so what a text says about a value comes before its shape.
FINDERS = Finders(
    (
        *reprs.FINDERS,
        *tables.FINDERS,
        group(r"[A-Za-z]", (*secrets.FINDERS, *cues.FINDERS, *name_cues.FINDERS)),
        *labels.FINDERS,
        group(patterns.GATE, patterns.FINDERS),
        group(addresses.GATE, addresses.FINDERS),
        *names.FINDERS,
    )
)
