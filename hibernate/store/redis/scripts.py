"""Load the Lua scripts, and run them on one installation's keys."""

import functools
from importlib.resources import files
from typing import Any

from redis import Redis
from redis.commands.core import Script
from rq import Queue
from rq.job import Job

from hibernate.store.redis import lua
from hibernate.store.redis.connection import reporting

JOB = "hibernate.workers.attend"
POPPED_JOBS = "hibernate:rq:popped:"  # Like RQ's queues, these belong to no one installation.

# The shared files that each script needs, beside the prelude.
_USES = {
    **dict.fromkeys(("forget", "report", "rebuild", "search", "count_sites"), ("indexing",)),
    **dict.fromkeys(("track", "deliver", "look_at_inbox"), ("indexing", "waking", "inboxes")),
    "enqueue_due": ("indexing", "waking"),
    **dict.fromkeys(
        ("take_turn", "use_turn", "renew_turns", "define_limit", "advance_limits"),
        ("indexing", "waking", "inboxes", "limiting"),
    ),
    "leave_line": ("inboxes",),
    **dict.fromkeys(("acquire", "acquire_for_repair", "release"), ("indexing", "waking", "leasing")),
    **dict.fromkeys(("pop", "unpop"), ("popping",)),
    "take": ("indexing", "waking", "leasing", "popping"),
}


@functools.cache
def _source(name: str) -> str:
    return files(lua).joinpath(f"{name}.lua").read_text()


class Scripts:
    """Runs the Lua scripts on the keys of one namespace."""

    def __init__(self, redis: Redis, namespace: str) -> None:
        self.redis: Any = redis
        self.prefix, self.job_prefix = f"hibernate:{namespace}:", f"wake-{namespace}-"
        constants = {
            "rq_jobs": Job.redis_job_namespace_prefix,
            "rq_queue": Queue.redis_queue_namespace_prefix,
            "rq_queues": Queue.redis_queues_keys,
            "job_prefix": self.job_prefix,
            "job_function": JOB,
            "popped_jobs": POPPED_JOBS,
            "popped_until": "hibernate:rq:popped-until:",
        }
        self._constants = "".join(f"local {name} = '{value}'\n" for name, value in constants.items())
        self._loaded: dict[str, Script] = {}

    def keys(self, ref: str | None) -> list[str]:
        """Return a script's KEYS: the due times and, for an agent, its control hash and working copy."""
        due = self.prefix + "due"
        return [due] if ref is None else [due, f"{self.prefix}control:{ref}", f"{self.prefix}work:{ref}"]

    def get(self, name: str) -> Script:
        """Return a script, with the constants and shared files that it needs put before it."""
        if name not in self._loaded:
            parts = map(_source, ("prelude", *_USES.get(name, ()), name))
            self._loaded[name] = self.redis.register_script(self._constants + "".join(parts))
        return self._loaded[name]

    def run(self, name: str, ref: str | None, *arguments: bytes | str | int | None) -> Any:
        """Run a script, for one agent or none. In Lua, None becomes '', True '1' and False '0'."""
        values = ["" if one is None else int(one) if isinstance(one, bool) else one for one in arguments]
        with reporting():
            return self.get(name)(self.keys(ref), values)
