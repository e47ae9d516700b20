"""The record: an agent's state as redacted JSON, which `inspect` reads with the store key alone."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hibernate.frames import Frame, local_values
from hibernate.redact import Redactor
from hibernate.runtime.boundaries import Outcome
from hibernate.snapshot.exceptions import traceback_text
from hibernate.snapshot.manifest import Manifest
from hibernate.snapshot.pickling import Shared


class Recorder:
    def __init__(self, vault: bytes | None) -> None:
        self._vault = vault
        self._redactor = Redactor(vault)
        self.redact = self._redactor.text

    def write(
        self,
        manifest: Manifest,
        add_chunk: Callable[[str, bytes], str],
        *,
        frames: Iterable[Frame[Any]] = (),
        arguments: Mapping[str, Any] | None = None,
        call_arguments: Mapping[str, Mapping[str, Any]] | None = None,
        outcome: Outcome | None = None,
        shared: Shared | None = None,
    ) -> None:
        """Point `manifest` at a new record, and at a new vault if that grew."""
        resources = {id(value): f"<{json.loads(name)[0]}>" for name, value in (shared or {}).items()}

        def named(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: resources.get(id(value), value) for name, value in values.items()}

        frames = list(frames)
        error = outcome.error if outcome else None
        # One walk over it all, so that a value which one part shows to be personal is hidden in every part.
        values: list[list[Any]] = [
            [named(local_values(frame)) for frame in frames],
            [named((call_arguments or {}).get(slot, {})) for slot in manifest.calls],
            [arguments, manifest.tags, outcome.value if outcome else None, error],
            [manifest.id, manifest.reason, manifest.waiting_for],  # For the summary's tokens.
        ]
        redacted: Any = self._redactor.record(values)
        if isinstance(redacted, str):  # The walk failed and withheld everything. The snapshot is still saved.
            redacted = [[redacted] * len(part) for part in values]
        each_locals, each_arguments, (start, tags, result, failure), _ = redacted
        record = {
            "tags": tags if isinstance(tags, dict) else {},
            "arguments": start,
            "stack": [
                self._frame(*pair, ended=bool(outcome)) for pair in zip(frames, each_locals, strict=True)
            ],
            "pending_calls": [
                {**call.model_dump(include={"id", "tool", "effect", "key", "attempt"}), "arguments": found}
                for call, found in zip(manifest.calls.values(), each_arguments, strict=True)
            ],
            "milestones": [self.redact(name) for name in manifest.milestones],
            "result": result,
            "error": failure,
            "traceback": self.redact(traceback_text(error)) if error else None,
        }
        manifest.record = add_chunk("record", json.dumps(record, allow_nan=False).encode())
        if (vault := self._redactor.vault()) != self._vault:
            manifest.vault, self._vault = add_chunk("vault", vault), vault

    def _frame(self, frame: Frame[Any], local_record: Any, *, ended: bool) -> dict[str, Any]:
        site = frame.site if frame.number and not ended else None
        return {
            "function": frame.function.__qualname__,
            "file": self.redact(frame.function.__code__.co_filename),
            "line": site and site.line,
            "awaiting": site and self.redact(site.label.awaited),
            "locals": local_record,
        }
