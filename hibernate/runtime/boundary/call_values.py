"""Follow who changes a call's values while the agent's other tasks run beside it.

A snapshot must not have half of a tool's own changes, and a later attempt must not send other tasks' changes
under the first attempt's key.
"""

import contextlib
import dataclasses
from collections import deque
from typing import Any

from pydantic import BaseModel

from hibernate.api.tools import ToolRequest
from hibernate.capture.mutations import Watch
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.parcels import MAX_VALUE_BYTES, Parcel, wrap
from hibernate.snapshot.pickling import CannotSave, Shared

_DATA = (dict, list, tuple, set, deque, bytearray, BaseModel)


class CallValues:
    """The arguments of one call that has begun, and whatever else of the agent's its tool can reach."""

    def __init__(self, request: ToolRequest, watch: Watch, shared: Shared, as_begun: Any = None) -> None:
        """`as_begun` is what the method of that name gave in an earlier wake."""
        self._request, self._shared = request, shared
        self.by_tools, self.by_agent = False, as_begun is not None  # Who has changed the values.
        self._data: Parcel | None = None  # The arguments that are plain data, as the first attempt had them.
        self.follow(watch)
        if request.has_effect:
            with contextlib.suppress(CannotSave):
                self._data = wrap(_data_in(as_begun or request), shared, inline_bytes=MAX_VALUE_BYTES)

    def follow(self, watch: Watch) -> None:
        self._watch, self._states = watch, watch.current_states()

    def look(self, *, agent_has_run: bool) -> None:
        """Note any change since the last look, as the agent's own if its code has run meanwhile."""
        before, self._states = self._states, self._watch.current_states()
        if not all(old.is_same(new) for old, new in zip(before, self._states, strict=True)):
            self.by_agent |= agent_has_run
            self.by_tools |= not agent_has_run

    def as_begun(self) -> ToolRequest | None:
        """Return the call with copies of the arguments that other tasks have changed, if there are any."""
        if not (self.by_agent and self._data):
            return None
        live, copies = _data_in(self._request), self._data.unwrap(self._shared)
        changed = {
            key: copy
            for key, copy in copies.items()
            if fingerprint(copy, self._shared) != fingerprint(live[key], self._shared)
        }
        args = tuple(changed.get(number, value) for number, value in enumerate(self._request.args))
        kwargs = {name: changed.get(name, value) for name, value in self._request.kwargs.items()}
        return dataclasses.replace(self._request, args=args, kwargs=kwargs) if changed else None

    def digest_of_copies(self, as_begun: ToolRequest) -> str:
        """Return a fingerprint of the copies among a call's arguments."""
        live = _data_in(self._request)
        return fingerprint(
            [one for key, one in _data_in(as_begun).items() if one is not live[key]], self._shared
        )


def _data_in(request: ToolRequest) -> dict[int | str, object]:
    """Return the arguments that are data, by position or name. A service, such as `self`, is not."""
    pairs: list[tuple[int | str, object]] = [*enumerate(request.args), *request.kwargs.items()]
    return {key: one for key, one in pairs if isinstance(one, _DATA) or dataclasses.is_dataclass(type(one))}
