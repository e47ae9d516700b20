"""In a worker, stand where the outside world would: record each effect and timer, and set off traps."""

import base64
import contextlib
import functools
import inspect
import os
import pickle
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import cloudpickle

from hibernate.api.tools import NOT_DONE, Tool, ToolRequest, running_call, unbound
from hibernate.errors import BadArgument
from hibernate.runtime.state.context import current_copy
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.interception import Interception, all_tools, find_tool
from hibernate.testing.soak.evidence import Evidence
from hibernate.testing.soak.scenario import Scenario
from hibernate.testing.soak.shared_state import open_shared_state

FOLDER_VARIABLE = "HIBERNATE_SOAK_FOLDER"
CASE_TAG = "soak-case"

load_tools: set[Tool[..., Any]] = set()  # The default load's. Of built-in tools, only these are watched.
_effect_recorder: ContextVar[Callable[[Any], None]] = ContextVar("hibernate_soak_effect_recorder")


class Provider:
    """The outside service that a `reconcile` asks. It answers from the ledger."""

    def __init__(self, folder: Path) -> None:
        self._ledger, self._lock = Evidence(folder).ledger, threading.Lock()
        self._results: dict[str, str | None] = {}

    def find(self, key: str, /, *args: Any, **kwargs: Any) -> Any:
        """Return the result of the effect with this key, or `NOT_DONE`."""
        with self._lock:
            self._results |= {entry["key"]: entry["result"] for entry in self._ledger.read_new()}
        if key not in self._results:
            return NOT_DONE
        return pickle.loads(base64.b64decode(result)) if (result := self._results[key]) else None


class Witness:
    """The recorder of what one worker's agents do."""

    def __init__(self, folder: Path) -> None:
        self.shared, self.provider, self._evidence = (
            open_shared_state(folder),
            Provider(folder),
            Evidence(folder),
        )
        self.has_traps = False
        self._running: set[int] = set()
        self._allowed: set[object] = set()  # The mocked tools, and the tools and names in `real`.
        # Effects that may be repeated, have begun, and are not in the ledger yet.
        self._on_their_way: set[int] = set()
        self._last_step: weakref.WeakKeyDictionary[object, float] = weakref.WeakKeyDictionary()

    def watch(self, scenario: Scenario) -> None:
        """Install the scenario's mocks, and wrap every tool so that its calls are recorded."""
        for wanted, function in scenario.mocks.items():
            tool = find_tool(wanted)
            # Its own reconcile would ask the real provider.
            reconcile = tool.reconciler and (lambda *_, **__: self.provider.find(running_call.get().key))
            Interception(tool).mock(function, reconcile)
            self._allowed.add(tool)
        for wanted in scenario.real:
            self._allowed.add(unbound(wanted))
            with contextlib.suppress(BadArgument):
                self._allowed.add(find_tool(wanted))
        for tool in all_tools():
            if not tool.entry.is_built_in or tool in load_tools:
                tool.function = _around(tool.function, functools.partial(self._calling, tool))
                if tool.reconciler:
                    tool.reconciler = _around(tool.reconciler, functools.partial(self._asking, tool))

    def may_make(self, request: ToolRequest) -> bool:
        """Tell whether the soak may make this call. If not, the soak is told, and ends."""
        # An adapter's step borrows a tool of ours, and has the name of the user's function.
        is_ours = request.tool.entry.is_built_in and request.name == request.tool.entry.name
        if is_ours or not request.has_effect or not self._allowed.isdisjoint((request.tool, request.name)):
            return True
        self._evidence.refusals.append(tool=request.name)
        return False

    def acted(self, result: Any) -> None:
        """Enter the running call's effect in the ledger, for a tool that goes on to raise."""
        _effect_recorder.get()(result)

    def trap(self, where: str) -> None:
        """Kill or freeze this worker, if a trap at this point of its work has counted down."""
        if self.shared.kills_allowed > 0 and self._counts_down(f"kill_{where}"):
            self.shared.kills_allowed -= 1
            self._evidence.faults.append(
                at_ms=self.shared.now_ms(), kind="kill", where=where, pid=os.getpid()
            )
            signal.pthread_kill(threading.get_ident(), signal.SIGKILL)
        self.freeze_if_due(where)

    def freeze_if_due(self, where: str) -> None:
        """Freeze this worker if that trap has counted down, unless only the provider could stop a repeat."""
        # Nothing here lets go of the GIL before the worker is frozen, so no effect can begin meanwhile.
        if not self._on_their_way and self._counts_down(f"freeze_{where}"):
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

    def _counts_down(self, trap: str) -> bool:
        """Count a trap down by one, and tell whether that has set it off."""
        if left := getattr(self.shared, trap, 0) if self.has_traps else 0:
            setattr(self.shared, trap, left - 1)
        return left == 1

    def saw_timer(self, due_ms: int, **more: Any) -> None:
        """Record that a timer which was due at this time has fired."""
        times = {"skipped_to_ms": self.shared.skipped_to_ms, "woke_ms": self.shared.at_most_ms()}
        self._evidence.timers.append(**self._about(), due_ms=due_ms, **times, **more)

    def saw_end_of(self, child: str) -> None:
        """Record that a parent was given this child's end."""
        self._evidence.awaited.append(child=child)

    @contextlib.contextmanager
    def _calling(self, tool: Tool[..., Any]) -> Iterator[Callable[[Any], None]]:
        """Surround one call of a tool. It yields the function that records the call's effect."""
        copy, call, has_effect = current_copy.get(None), id(running_call.get(None)), tool.effect != "read"
        if copy is None or call in self._running:  # A read that another tool calls is part of that call.
            yield lambda result: None
            return

        def record_effect(result: Any) -> None:
            if has_effect:
                self._record(tool, result)
                self._on_their_way.discard(call)
                self.trap("after_effect")

        self._running.add(call)
        _effect_recorder.set(record_effect)
        try:
            if may_be_repeated(tool):
                self._on_their_way.add(call)
            if has_effect:
                self.trap("before_effect")
            # Beside other tasks, the time since the last call ended is not that of a step.
            if (last := self._last_step.pop(copy, None)) and not copy.has_many_tasks():
                took_ms = round(1000 * (time.monotonic() - last), 2)
                self._evidence.steps.append(at_ms=self.shared.now_ms(), effect=has_effect, ms=took_ms)
            yield record_effect
            self._last_step[copy] = time.monotonic()
        finally:
            self._running.discard(call)
            self._on_their_way.discard(call)

    @contextlib.contextmanager
    def _asking(self, tool: Tool[..., Any]) -> Iterator[Callable[[Any], None]]:
        """Surround one call of a `reconcile`, and record an effect that it finds.

        A kill may come between a real tool's effect and its entry in the ledger.
        """
        yield lambda found: None if found is NOT_DONE else self._record(tool, found, found=True)

    def _record(self, tool: Tool[..., Any], result: Any, **more: Any) -> None:
        """Add the running call's effect to the ledger."""
        kept = None
        with contextlib.suppress(Exception):  # Only a reconcile would ever want it.
            kept = base64.b64encode(cloudpickle.dumps(result)).decode()
        what = {"tool": tool.entry.name, "effect": tool.effect, "key": running_call.get().key, "result": kept}
        self._evidence.ledger.append(**self._about(), **what, **more)

    def _about(self) -> Entry:
        """Return the fields that say when, and in which agent and worker, something happened."""
        manifest = current_copy.get().manifest
        case = int(manifest.tags.get(CASE_TAG, -1))  # Children inherit it.
        return {"at_ms": self.shared.now_ms(), "case": case, "agent": manifest.id, "pid": os.getpid()}


def may_be_repeated(tool: Tool[..., Any]) -> bool:
    """Tell whether only the provider could stop a second effect, if a worker froze as it sent the first."""
    return tool.effect == "once" and tool.reconciler is not None


@functools.cache
def this_witness() -> Witness:
    """Return this process's witness."""
    return Witness(Path(os.environ[FOLDER_VARIABLE]))


def _around(function: Any, watching: Callable[[], Any]) -> Any:
    """Wrap a plain or async function in `watching()`, which yields a function to give the result to."""

    async def finish(pending: Any, on_result: Callable[[Any], None], lifetime: contextlib.ExitStack) -> Any:
        with lifetime:
            on_result(result := await pending)
        return result

    def call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as lifetime:
            on_result = lifetime.enter_context(watching())
            if inspect.isawaitable(result := function(*args, **kwargs)):
                return finish(result, on_result, lifetime.pop_all())
            on_result(result)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return functools.update_wrapper(
        call_async if inspect.iscoroutinefunction(function) else call, function, updated=()
    )
