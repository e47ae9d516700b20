"""Tell users, once for each place, when their own code keeps the stack from being saved."""

import functools

from hibernate import log


@functools.cache
def warn_once(where: str, cause: str, remedy: str) -> None:
    """Log, once for each place and cause, that boundaries there go to the journal."""
    log.warning(
        "journal_used",
        "hibernate: at %(place)s, %(cause)s. Boundaries there go to the journal, so a wake runs the plain "
        "code since the last snapshot again. %(remedy)s",
        place=where,
        cause=cause,
        remedy=remedy,
    )
