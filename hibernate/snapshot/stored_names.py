"""Give each of hibernate's own classes and functions that can be stored a name that outlasts a move.

A *stored name* is the module and the name that a definition had when it was first released. To move or rename
a listed definition, change only its `now_in` or `renamed`. Never change or remove a stored name.
"""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from hibernate import log
from hibernate.snapshot.modules import find_attribute, find_module, stable_name

Name = tuple[str, str]  # A module, and a qualified name in it.
_OURS = "hibernate."


def _row(
    module: str, names: str, *, now_in: str = "", renamed: Mapping[str, str] | None = None
) -> Iterator[tuple[Name, Name]]:
    for name in names.split():
        yield (_OURS + module, name), (_OURS + (now_in or module), (renamed or {}).get(name, name))


_ROWS: Iterable[Iterable[tuple[Name, Name]]] = (
    # Values that users hold.
    _row("cli.demo.recordings", "Turn"),  # The demo's agents take it as an argument.
    _row("client.asynchronous", "AsyncClient AsyncHandle"),
    _row("client.auditing", "AuditEntry", now_in="client.audit"),
    _row("client.client", "Client"),
    _row("client.handle", "Handle"),
    _row("client.nightly", "NightlyRule"),
    _row("client.status", "Checkpoint OpenInterrupt PendingCall Status"),
    _row("client.signals", "UnreadSignal"),
    _row("contrib._runs", "run_key"),
    _row("contrib.adk", "HibernateSessionService", now_in="contrib._adk.session_service"),
    _row("contrib.adk", "run_turn"),
    _row("contrib.langgraph", "HibernateSaver", now_in="contrib._langgraph.saver"),
    _row("contrib.langgraph", "run_graph"),
    _row("contrib.pydantic_ai", "HibernateDurability"),
    _row("memory.artifact", "Artifact"),
    _row("memory.briefings", "briefing"),
    _row("memory.history", "History"),
    _row("memory.note_values", "Match Note"),
    _row("memory.notes", "Notes _ByName"),
    _row("memory.plan", "Decision Plan Proposal Task"),
    _row("memory.recall_model", "LocalEmbedder"),
    _row("redact.annotations", "Personal"),
    _row("redact.detection", "detect"),
    _row("redact.presidio", "PresidioDetector"),
    _row("redact.rules", "Rules"),
    _row("redact.spans", "Span"),
    _row("runtime.agents", "Agent Helper agent resumable", now_in="api.agents"),
    _row("api.agents", "add_package"),
    _row("api.boundaries", "RequestWait"),
    _row("api.approvals", "Approval ApprovalRequest"),
    _row("api.limits", "Limit _limit"),
    _row("api.restarts", "Restart Restarting RestartRequest restart"),
    _row("frames.upgrades", "Departing"),
    _row("client.reuse", "_Changed"),
    _row("client.schedules", "Schedule SkippedFiring"),
    _row("runtime.handlers.schedules", "_act hold_schedule"),
    _row("api.retries", "Retry RetryAfter"),
    _row("errors", "RequestFailed"),
    _row("runtime.handlers.requests", "IncomingRequest _reply receive_request"),
    _row("runtime.state.context", "publish"),
    _row("runtime.asking", "ESCALATION escalate", now_in="runtime.handlers.approvals"),
    _row(
        "runtime.boundaries",
        "Signal checkpoint receive receive_any sleep sleep_until",
        now_in="api.boundaries",
    ),
    _row("runtime.children", "Child _cancel _signal _spawn spawn", now_in="runtime.handlers.children"),
    _row("runtime.events", "Event", now_in="control.events"),
    _row("runtime.presence", "emit now", now_in="runtime.state.context"),
    _row("runtime.resources", "Resource resource", now_in="api.resources"),
    _row("runtime.storage.effects", "MadeEffect", now_in="storage.records.effects"),
    _row("runtime.tools", "BoundTool CurrentCall Tool _NotDone _Saved current_call tool", now_in="api.tools"),
    _row("timing.cron", "Cron"),
    _row("timing.window", "Span Window"),
    _row("workers.jobs", "wake"),
    _row("workers.local", "run"),
    _row("workspace.handle", "Workspace restore_workspace"),
    _row("snapshot.workspace_paths", "PosixPath restore_path"),
    _row("client.files", "WorkspaceFile"),
    # Errors. Any of them may be in the chain of one that is saved.
    _row(
        "errors",
        "AgentCancelled AgentFailed AgentFinished AgentNotFound BadArgument BadExport BadSetting Cancelled "
        "CodeChanged Conflict CorruptState Denied EffectsCrossed EmbedderChanged EmbedderFailed "
        "HibernateError IllegalMove InboxFull MissingExtra MissingKey NeedsAttention NeverAwaited "
        "NewerFormat NotInAgent NotResumable OutcomeUnknown OverBudget RedisFull RedisUnavailable "
        "ResultTimeout SavedByNewerCode SignalTimeout StoreUnavailable SummaryFailed ToolFailed ToolTimeout "
        "Unavailable UnreadableState UnsafeSetup UnsaveableState WrongKey WrongState",
    ),
    _row("contrib._graph_tools", "HandledError", now_in="contrib._langgraph.tools"),
    _row("contrib._saved_runs", "_Drifted"),
    _row("workspace.claim", "InUse"),
    _row("workspace.disk", "UnsaveableFiles"),
    _row("runtime.files.folder_claim", "FolderInUse"),
    _row("frames.matching", "Mismatch Moved"),
    _row("redact.rules", "DetectorFailed"),
    _row("runtime.branches", "Dropped", now_in="tasks.tracker"),
    _row("runtime.crossing", "Stop", now_in="runtime.boundary.pending"),
    _row("runtime.format_1_managers", "_MakesBoundary", now_in="capture.format_1_managers"),
    _row("runtime.leases", "LeaseLost", now_in="runtime.process.leases"),
    _row("runtime.mutations", "CannotRepeat", now_in="capture.mutations"),
    _row("runtime.notebook.book", "Moved", now_in="storage.notes.namespace"),
    _row("runtime.notebook.writes", "NewVectors", now_in="storage.notes.writes"),
    _row("runtime.rehearsal", "BadStart", now_in="runtime.dry_run"),
    _row("runtime.stack", "Foreign", now_in="capture.saveable"),
    _row("capture.saved_tasks", "Unrested"),
    _row("runtime.storage.losses", "LostHead", now_in="storage.lost_heads"),
    _row("runtime.subject_match", "_KeptChanging", now_in="control.erasure.match"),
    _row("runtime.tool_errors", "NotSaved", now_in="capture.exceptions"),
    _row("runtime.wake", "UnknownAgent"),
    _row("runtime.handlers.calls.notices", "Postponed"),
    _row("snapshot.parcels", "_NotBuiltIn"),
    _row("snapshot.pickling", "CannotSave TooLarge"),
    _row("store.handshake", "Diagnosed", now_in="store.redis.handshake"),
    _row("store.index", "IndexIsShort", now_in="store.redis.index"),
    # A saved stack, and the boundary at which it waits.
    _row("frames.frame", "_unstarted", renamed={"_unstarted": "unstarted_frame"}),
    _row("frames.function", "Resumable _rebuild"),
    _row("frames.references", "Reference"),
    _row("frames.saving", "LeftOut SavedFrame"),
    _row("frames.step", "Step"),
    _row("memory.note_calls", "NotesRequest delete get list_all put reembed search"),
    _row("memory.situation", "situation"),
    _row("memory.spans", "Reader Span"),
    _row("memory.summaries", "Batch Summary _PlainRequest _Refusal _refuse _summarize"),
    _row("memory.turns", "Turn"),
    _row("memory.window", "window"),
    _row("runtime.agent_context", "SavedContext", now_in="api.context_variables"),
    _row("runtime.arguments", "Start", now_in="capture.arguments"),
    _row(
        "runtime.boundaries", "Boundary CheckpointRequest FrameworkCall WaitRequest", now_in="api.boundaries"
    ),
    _row("runtime.boundaries", "Outcome", now_in="model.outcome"),
    _row("runtime.interrupts", "Answers", now_in="control.interrupts"),
    _row("runtime.parts", "_end_run begin_run", now_in="runtime.state.journal_scopes"),
    _row("runtime.registry", "Entry find_definition", now_in="api.registry"),
    _row("runtime.stack", "Snapshot", now_in="capture.stack"),
    _row("runtime.tools", "ToolRequest", now_in="api.tools"),
    # Adopted helpers and generators, and a tree of tasks.
    _row("capture.cut", "Cut"),
    _row("capture.factory_variables", "find_in_closure"),
    _row("capture.live_values", "EndedTask SavedGenerator"),
    _row("capture.saved_tasks", "Failure Progress SavedBoundary SavedTask"),
    _row("frames.adopted", "_rebuild_helper adopt_saved find_helper"),
    _row("frames.generators", "Advance AsyncGenerator Generator"),
    _row("frames.markers", "Thrown Yield generate yield_from"),
    _row("snapshot.running_loop", "fill_with_loop"),
    _row("tasks.futures", "Callback Ended EndedFuture Gathering InModulesSet Shielded"),
    _row("tasks.loaded", "Loaded _blank _futures _keep_beside _task context_of"),
    _row("tasks.loop", "AgentLoop"),
    _row("tasks.task", "AgentTask"),
    _row("tasks.primitives", "_fill _new"),
    _row("tasks.timers", "SavedTimer"),
    _row(
        "tasks.twins",
        "_take_back acquire call_again call_within callback__aexit__ close_stack closing__aexit__ "
        "enter_generator enter_on_stack generator__aexit__ stack__aexit__ task_group__aexit__ wait_for "
        "wait_for_predicate wait_for_task wait_on_condition",
    ),
    _row("tasks.waits", "AsCompleted Blocked Emptied NextEnded NextTurn Notified Sleep Wait"),
    # What pickles call to make a value again.
    _row("snapshot.arrays", "_fill _new _view _view_of_process"),
    _row("snapshot.attributes", "_then adopt_as_state adopt_dict set_attributes set_parts set_state"),
    _row("snapshot.aws_errors", "find_aws_error"),
    _row("snapshot.chunks", "Content Ref"),
    _row("snapshot.containers", "_blank _fill _set_state"),
    _row("snapshot.context_tokens", "TaskContext _new_context _token"),
    _row("snapshot.enums", "_complete _local_member add_aliases find_flags find_member"),
    _row("snapshot.error_classes", "_module"),
    _row("snapshot.exact", "_dateutil_zone _see_newlines"),
    _row("snapshot.exceptions", "_blank _fill _of_class"),
    _row("snapshot.former", "Former"),
    _row("snapshot.instances", "_as_standard _as_subclass _at_same_time"),
    _row("snapshot.iterators", "_iterator_in_cycle _iterator_in_order _list_iterator"),
    _row("snapshot.lazy", "Entries Frozen Lazy"),
    _row("snapshot.module_lookup", "Missing"),
    _row("snapshot.modules", "find_attribute find_module"),
    _row("snapshot.parcels", "Parcel"),
    _row("snapshot.pickling", "_fill_if_new _find_error_class fill_class fill_class_once find_held"),
    _row("snapshot.reducers", "_cell _dict_iterator _function _proxy _set_fields _view"),
    _row("snapshot.stored_names", "find"),
    # What the adapters save of a framework's run.
    _row("contrib._contexts", "Changed"),
    _row("contrib._entry_points", "_Block _call"),
    _row("contrib._inputs", "Trace", now_in="contrib._format_1_runs"),
    _row("contrib._langgraph.nodes", "GraphTask"),
    _row("contrib._lending", "_LentStep"),
    _row("contrib._plain_tools", "Paused _Past _Slot"),
    _row("contrib._runs", "_Start"),
    _row("contrib._skipped_work", "_Record"),
    _row("contrib._steps", "FrameworksStep Instructed Kept STEP _Step"),
)
PRESENT_NAMES: dict[Name, Name] = {stored: present for row in _ROWS for stored, present in row}
STORED_NAMES: dict[Name, Name] = {present: stored for stored, present in PRESENT_NAMES.items()}

_reported: set[Name] = set()


def stored_name(definition: Any) -> Name:
    """Return the module and name by which a class or function, hibernate's or not, is stored."""
    module, qualname = stable_name(str(definition.__module__ or "")), definition.__qualname__
    return _translate(STORED_NAMES, module, qualname) or (module, qualname)


def has_moved(definition: Any) -> bool:
    """Tell whether this is a definition of hibernate's whose stored name is not its place in the code."""
    present = definition.__module__, definition.__qualname__
    return type(present[0]) is str and _translate(STORED_NAMES, *present) not in (None, present)


def present_name(module: str, qualname: str) -> Name:
    """Return where the definition with this stored name is now."""
    if found := _translate(PRESENT_NAMES, module, qualname):
        return found
    if module.startswith(_OURS) and (module, qualname) not in _reported:
        _reported.add((module, qualname))
        log.warning(
            "unlisted_name",
            "Saved state holds %(name)s, which is private to hibernate and may move in a later release.",
            name=f"{module}.{qualname}",
        )
    return module, qualname


def find(module: str, qualname: str) -> Any:
    """Return the definition with this stored name. Pickles call it for a definition that has moved."""
    module, qualname = present_name(module, qualname)
    return find_attribute(find_module(module, was_script=False), qualname)


def import_moved(module: str) -> ModuleType | None:
    """Import the modules that now have the definitions of one of hibernate's. Return one, if there is any."""
    places = {present for (stored, _), (present, _) in PRESENT_NAMES.items() if stored == module}
    return next(iter([importlib.import_module(place) for place in sorted(places)]), None)


def _translate(table: Mapping[Name, Name], module: str, qualname: str) -> Name | None:
    """Look a name up by its outermost part, so that a class's methods and members go with it."""
    if not module.startswith(_OURS):
        return None
    outer, dot, inner = qualname.partition(".")
    found = table.get((module, outer))
    return found and (found[0], found[1] + dot + inner)
