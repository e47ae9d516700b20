"""Count the S3 requests of each kind of work, those of the sender and of garbage collection included."""

from collections import defaultdict

from benchmarks.arena import Arena
from benchmarks.fleet.lineup import Installation, with_before
from benchmarks.measures import Rows

_ROUNDS = 200
_WORK = {
    "a signal, a read and the next sleep": "sleeper",
    "the same for the conversation": "talker",
    "an effect": "effects",
}


def _count(site: Installation, agent: str, rounds: int) -> dict[str, float]:
    assert site.relay
    site.add_worker()
    site.add_sleepers(1)
    site.relay.requests.clear()
    for _ in range(1 if agent == "effects" else rounds):
        site.marks.clear()
        site.send([0], rounds)
        site.marks.wait("stepped")
        site.wait_until_released()
    counts = site.relay.requests.copy()
    site.close()
    return {kind: counts[kind] / rounds for kind in ("PUT", "GET", "LIST", "DELETE")}


def requests(arena: Arena, fraction: float) -> Rows:
    rows: Rows = defaultdict(dict)
    for work, agent in _WORK.items():
        for name in with_before("hibernate"):
            site = Installation(
                arena, on_s3=True, is_before=name == "before", agent=agent, delays={}, linger_seconds=0
            )
            for kind, each in _count(site, agent, max(round(_ROUNDS * fraction), 10)).items():
                rows[f"{work}, {kind}s"][name] = each
    return rows
