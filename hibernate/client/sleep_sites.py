"""Count the agents that sleep at each await of the code."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow
from hibernate.control.schedule import SCHEDULE_AGENT
from hibernate.errors import UnreadableState
from hibernate.model.head import SleepSite, Summary
from hibernate.storage.records.earlier import shown_text
from hibernate.storage.sleep_sites import sites_by_digest
from hibernate.store.redis.index import SiteCount


def count_sites(fleet: Fleet, rows: Iterable[ListRow], *, with_index: bool) -> list[dict[str, Any]]:
    """Return each await with its count, largest first.

    `rows` are the agents whose heads were read, since the index does not have them among its sleepers.
    """
    counts, labels = Counter[str](), dict[str, tuple[Summary, SleepSite]]()
    for row in rows:
        if row.summary and row.state == "hibernated":
            for digest, site in sites_by_digest(fleet.keys, row.summary).items():
                counts[digest], labels[digest] = counts[digest] + 1, (row.summary, site)

    def label(count: SiteCount) -> None:  # Redis has only hashes, so one sleeper's head says what each is.
        with contextlib.suppress(UnreadableState):
            if summary := fleet.agent(count.newest.ref).read_summary():
                sites = sites_by_digest(fleet.keys, summary)
                labels.update({digest: (summary, site) for digest, site in sites.items()})

    indexed = fleet.backend.cache.index.sites() if fleet.backend and with_index else []
    list(fleet.map(label, (count for count in indexed if count.site not in labels)))
    counts.update({count.site: count.agents for count in indexed})
    return [
        {"site": digest, **_shown(*labels[digest]), "count": count}
        for digest, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        if digest in labels and labels[digest][0].agent != SCHEDULE_AGENT
    ]


def _shown(summary: Summary, site: SleepSite) -> dict[str, Any]:
    file, source = (shown_text(summary.redacted_by, text) for text in (site.file, site.source))
    return {"agent": summary.agent, **site._replace(file=file, source=source)._asdict()}
