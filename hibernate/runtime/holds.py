"""What keeps an agent from running although it has work to do: a forced cancel, a pause, or the night."""

from hibernate.runtime.nightly import Night
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.manifest import State


class Holds:
    def __init__(self, copy: WorkingCopy) -> None:
        self._copy, self._host, self._manifest = copy, copy.host, copy.manifest

    def apply(self) -> bool:
        return bool(self.state() or self.night())

    def state(self) -> State | None:
        if self._manifest.forced:
            return "cancelled"
        return "paused" if self._manifest.is_paused(self._host.clock.now_ms()) else None

    def night(self) -> Night | None:
        if self._manifest.winding_down:  # A cancel does not wait for the morning.
            return None
        return self._host.nightly.night(self._manifest, self._copy.stored.ref, self._host.clock.now_ms())
