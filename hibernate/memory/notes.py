"""Notes that outlive an agent, and that other agents and plain code share."""

import builtins
import contextlib
import weakref
from collections.abc import Coroutine, Mapping
from types import MappingProxyType, MethodType
from typing import Any

from hibernate.api.boundaries import Duration, check_name, to_seconds
from hibernate.errors import BadArgument
from hibernate.memory import note_calls
from hibernate.memory.note_calls import call
from hibernate.memory.note_values import Match, Note, check_kept_name, dump_note, load_note
from hibernate.memory.recall import Embedder
from hibernate.memory.recall_model import LocalEmbedder
from hibernate.runtime.state.context import current_copy
from hibernate.snapshot.modules import find_attribute, is_top_level
from hibernate.snapshot.redaction_policy import without_dropped
from hibernate.snapshot.sentinels import Home, find_home

# The first `Notes` to hold each embedder, by the embedder's id. After `notes = Notes("team", Model())`, the
# embedder can be named only as `notes.embedder`, and not through a copy of that `Notes`.
_first_holders: "weakref.WeakValueDictionary[int, Notes]" = weakref.WeakValueDictionary()


class Notes:
    """The notes of one namespace, such as a customer or a team. In an agent, each call is a boundary.

    `embedder` turns a list of strings into a vector for each, and is needed for `search`.
    `expire` says how long the notes that this puts in each category last.
    """

    def __init__(
        self, namespace: str, embedder: Embedder | None = None, expire: Mapping[str, Duration] | None = None
    ) -> None:
        if not (embedder is None or callable(embedder)) or isinstance(embedder, type):
            raise BadArgument(
                "embedder= must be a function from a list of strings to their vectors, such as "
                f"hibernate.memory.LocalEmbedder(), not {embedder!r:.80}."
            )
        if not isinstance(expire, Mapping | None):
            raise BadArgument(
                f"expire= must be a dict with a duration for each category, not {expire!r:.80}."
            )
        self.namespace, self.embedder = check_name(namespace, "A namespace"), embedder
        _first_holders.setdefault(id(embedder), self)
        self._expire = {
            check_name(category, "A category"): to_seconds(duration, f"The expiry of {category!r:.80}")
            for category, duration in (expire or {}).items()
        }
        if brief := [category for category, seconds in self._expire.items() if seconds < 0.001]:
            raise BadArgument(
                f"The expiry of {brief[0]!r:.80} must be more than 0. Leave it out to keep those notes."
            )

    @property
    def expire(self) -> Mapping[str, float]:
        """The lifetime of the notes in each category, in seconds."""
        return MappingProxyType(self._expire)

    def put(
        self,
        key: str,
        value: Any,
        *,
        source: str | None = None,
        category: str | None = None,
        if_version: int | None = None,
    ) -> Coroutine[Any, Any, Note]:
        """Save a copy of `value`, in place of any note with this key. `source` defaults to the agent's id.

        With `if_version`, raises `Conflict` unless the note is at that version or, for 0, is absent.
        """
        key = self._check_key(key)
        if source is None:
            source = copy.manifest.id if (copy := current_copy.get(None)) else None
        return call(
            note_calls.put,
            self,
            key=key,
            value=load_note(dump_note(key, value)),
            source=None if source is None else without_dropped(check_name(source, "A note's source")),
            category=None if category is None else check_kept_name(category, "A category"),
            if_version=_check_version(if_version),
        )

    def get(self, key: str, *, max_age: Duration | None = None) -> Coroutine[Any, Any, Note | None]:
        """Return the note with this key, or None if it is absent, expired or older than `max_age`."""
        return call(note_calls.get, self, key=self._check_key(key), max_age=_to_age(max_age))

    def list(
        self, *, category: str | None = None, max_age: Duration | None = None
    ) -> Coroutine[Any, Any, builtins.list[Note]]:
        """Return the notes in the order of their keys."""
        return call(note_calls.list_all, self, **self._filters(category, max_age))

    def delete(self, key: str, *, if_version: int | None = None) -> Coroutine[Any, Any, bool]:
        """Delete a note, and return False if there was none. `if_version` is as for `put`."""
        return call(note_calls.delete, self, key=self._check_key(key), if_version=_check_version(if_version))

    def search(
        self, query: str, k: int = 5, *, category: str | None = None, max_age: Duration | None = None
    ) -> Coroutine[Any, Any, builtins.list[Match]]:
        """Return the `k` notes that are nearest to `query` in meaning, best first."""
        self._require_embedder("search")
        if not (isinstance(query, str) and query.strip()):
            raise BadArgument(f"A query must be a string that is not empty, not {query!r:.80}.")
        if type(k) is not int or not 0 <= k < 2**31:
            raise BadArgument(f"k= must be a whole number, 0 or more, not {k!r:.80}.")
        return call(note_calls.search, self, query=query, k=k, **self._filters(category, max_age))

    def reembed(self) -> Coroutine[Any, Any, int]:
        """Give all notes new vectors in one step, after a change of model. Return how many there are."""
        self._require_embedder("reembed")
        check_kept_name(self.namespace, "A namespace")
        return call(note_calls.reembed, self)

    def _check_key(self, key: str) -> str:
        check_kept_name(self.namespace, "A namespace")
        return check_kept_name(key, "A note's key")

    def _filters(self, category: str | None, max_age: Duration | None) -> dict[str, Any]:
        check_kept_name(self.namespace, "A namespace")
        category = None if category is None else check_name(category, "A category")
        return {"category": category, "max_age": _to_age(max_age)}

    def _require_embedder(self, method: str) -> None:
        if self.embedder is None:
            raise BadArgument(
                f"{method}() needs an embedder. Pass your own as Notes(namespace, embedder=...), "
                "or hibernate.memory.LocalEmbedder()."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Save an embedder that a module holds by its name, since it may hold a model or a client."""
        home = self._home_of_embedder()
        return vars(self) | ({"embedder": _ByName(home)} if home else {})

    def _home_of_embedder(self) -> Home | None:
        """Return the module and name that lead to the embedder, or None to pickle it as usual."""
        embedder = self.embedder
        if embedder is None or isinstance(embedder, LocalEmbedder):
            return None
        with contextlib.suppress(AttributeError):
            if is_top_level(embedder):
                return None
        first = _first_holders.get(id(embedder), self)
        holders: builtins.list[tuple[object, str]] = [(embedder, ""), (first, ".embedder")]
        if isinstance(embedder, MethodType):
            holders[0] = embedder.__self__, f".{embedder.__name__}"
        for holder, rest in holders:
            if home := find_home(holder):
                with contextlib.suppress(AttributeError):  # The name may have been given to another since.
                    if find_attribute(home[0], home[1] + rest) == embedder:
                        return home[0], home[1] + rest
        return None

    def __repr__(self) -> str:
        return f"Notes({self.namespace!r})"


class _ByName:
    """A stand-in that is unpickled as the embedder with a given module and name."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def __call__(self, texts: list[str]) -> Any:
        """Call the embedder. This is needed because `copy.copy` leaves the stand-in in its place."""
        return find_attribute(*self._home)(texts)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_attribute, self._home


def _to_age(max_age: Duration | None) -> float | None:
    return None if max_age is None else to_seconds(max_age, "max_age=")


def _check_version(version: int | None) -> int | None:
    if version is not None and (type(version) is not int or version < 0):
        raise BadArgument(f"if_version= must be a note's version, or 0 for none, not {version!r:.80}.")
    return version
