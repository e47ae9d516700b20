"""Every key in Redis must either expire, or belong to an agent that something will come back for."""

import time
from collections import Counter

ENDED = ("completed", "failed", "cancelled")


def assert_no_leaks(redis):
    # Workers may still be running, and the keys are not read in one step.
    give_up = time.monotonic() + 5
    while (found := list(leaks(redis))) and time.monotonic() < give_up:
        time.sleep(0.1)
    assert not found, found


def leaks(redis):
    keys = {key.decode() for key in redis.scan_iter()}
    for key in keys:
        if key.startswith("hibernate:"):
            yield from _ours(redis, key)
    listed = set()
    for key in keys:
        if key.startswith(("rq:queue:", "hibernate:rq:popped:")):
            listed.update(redis.lrange(key, 0, -1))
        elif key.startswith("rq:failed:"):
            listed.update(redis.zrange(key, 0, -1))
    for key in keys:
        if key.startswith("rq:job:") and key[7:].encode() not in listed and redis.ttl(key) == -1:
            yield f"{key} is on no queue"


def _ours(redis, key):
    _, namespace, kind, ref = [*key.split(":"), ""][:4]
    prefix = f"hibernate:{namespace}:"

    def state(ref):
        return (redis.hget(f"{prefix}control:{ref}", "state") or b"").decode()

    expires = redis.ttl(key) != -1
    if kind == "control":
        is_due = redis.zscore(prefix + "due", ref) is not None
        if expires != (state(ref) in ENDED):
            yield f"{key} is {state(ref)}, and {'expires' if expires else 'never expires'}"
        if state(ref) in ("ready", "running") and not is_due:
            yield f"{key} is {state(ref)}, and nothing will look at it"
    elif kind == "work":
        if state(ref) in ENDED or not (expires or state(ref) in ("ready", "running", "needs_attention")):
            yield f"{key} stays, though its agent is {state(ref) or 'unknown'}"
    elif kind == "due":
        for member in map(bytes.decode, redis.zrangebyscore(key, 0, "(+inf")):
            if state(member) in ("", *ENDED):
                yield f"{member} is due, though it is {state(member) or 'unknown'}"
    elif kind == "unflushed":
        for member in map(bytes.decode, redis.smembers(key)):
            if state(member) in ("", *ENDED):
                yield f"{member} counts as unflushed, though it is {state(member) or 'unknown'}"
    elif kind == "held":
        for member in map(bytes.decode, redis.zrange(key, 0, -1)):
            if not redis.hexists(f"{prefix}control:{member}", "wake_at") and state(member) != "ready":
                yield f"{member} is held for the night, with no morning"
    elif kind == "listed":
        yield from _index(redis, prefix, state)
    elif kind in ("timers", "attention"):
        states = ("needs_attention", *(("hibernated", "paused") if kind == "timers" else ENDED))
        for member in map(bytes.decode, redis.zrange(key, 0, -1)):
            # Only the index remembers an agent that ended long ago.
            is_listed = kind == "attention" and redis.hexists(prefix + "places", member)
            if (state(member) or (ENDED[0] if is_listed else "")) not in states:
                yield f"{member} is in {kind}, though it is {state(member) or 'unknown'}"
    elif kind == "popped-until":
        for job in set(redis.zrange(key, 0, -1)).difference(redis.lrange(f"{prefix}popped:{ref}", 0, -1)):
            yield f"{job} has a time to go back, though it is not popped"
    elif kind == "tellings":
        for member in redis.hkeys(key):
            if redis.zscore(prefix + "attention", member) is None:
                yield f"{member} has a count of tellings, though no one is to be told of it"
    elif kind in ("limit-line", "limit-places", "limit-starts"):
        if redis.zscore(prefix + "limits-due", ref) is None:
            yield f"{key} stays, and nothing will look at it"
    elif kind == "limit-turns":
        if state(ref) not in ("ready", "running"):
            yield f"{key} has a turn, though its agent is {state(ref) or 'unknown'}"
    elif kind == "approvals":
        for member in map(bytes.decode, redis.zrange(key, 0, -1)):
            if state(member) in ("", *ENDED):
                yield f"{member} waits for approval, though it is {state(member) or 'unknown'}"
    elif kind == "grouped" or kind in (
        "limit",
        "limits",
        "limits-due",
    ):  # `_index` compares it with the entries.
        pass
    # Every worker trims the first three.
    elif (
        kind not in ("calls", "present", "popped", "nightly", "places", "counts", "names", "revoked")
        and not expires
    ):
        yield f"{key} never expires"


def _kinds_of(state, mark, *words):
    sites = [word for word in words if word.startswith(b"~")]
    return [mark] if mark == b"?" else [state] * (state != b"hibernated") + sites


def _index(redis, prefix, state):
    """It agrees with itself and with each agent's state."""
    with redis.pipeline() as pipeline:
        pipeline.zrangebylex(prefix + "listed", "[0", "+").hgetall(prefix + "counts")
        pipeline.hkeys(prefix + "places").hkeys(prefix + "names").zrange(prefix + "grouped", 0, -1)
        entries, counts, places, names, grouped = pipeline.execute()
    entries = [entry.split() for entry in entries]
    expected = {
        b"%s%s %s" % (kind, entry[3][:7], entry[0]) for entry in entries for kind in _kinds_of(*entry[1:])
    }
    if b"!" in grouped and set(grouped) - {b"!"} != expected:
        yield f"the index has the groups {grouped}, and not {expected}"
    refs = [entry[0].partition(b"-")[2] for entry in entries]
    groups = Counter(group for entry in entries for group in (b" ".join(entry[1:4]), entry[3]))
    if groups != {group: int(count) for group, count in counts.items() if group != b"!"}:
        yield f"the index has {groups}, and counts {counts}"
    if sorted(refs) != sorted(set(places) - {b"!"}) or set(names) != {entry[3] for entry in entries}:
        yield "the index has other agents or names than its entries"
    for ref, entry in zip(refs, entries, strict=True):
        if (listed := entry[1].decode()) not in ([actual] if (actual := state(ref.decode())) else ENDED):
            yield f"{ref} is listed as {listed}, though it is {actual or 'unknown'}"
