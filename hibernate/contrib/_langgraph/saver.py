"""The checkpoint saver for LangGraph. `hibernate.contrib.langgraph` exports it."""

import asyncio
import builtins
import itertools
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT
from langgraph.types import Interrupt

from hibernate.api.boundaries import check_name
from hibernate.contrib._langgraph.checkpoints import Saved, Thread, Value, Write, runs_in, shown
from hibernate.contrib._langgraph.serializer import PICKLED, made_exact
from hibernate.contrib._log.cache import LogCache, writing
from hibernate.contrib._log.log import Log
from hibernate.contrib._log.values import naming
from hibernate.contrib._log.writer import Label
from hibernate.errors import BadArgument, CodeChanged, UnsaveableState, WrongState
from hibernate.redact.trees import WITHHELD
from hibernate.storage.logs.entries import Change, Entry
from hibernate.storage.logs.names import THREAD

_KIND = "LangGraph thread"
RUN_KEY = "hibernate_run"  # In the metadata of the checkpoints that one `run_graph` makes.


class HibernateSaver(BaseCheckpointSaver[str]):
    """A checkpoint saver for sync and async graphs. It uses the store that the HIBERNATE_* settings name."""

    def __init__(self, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=made_exact(serde or self.serde))
        self._logs = LogCache(Thread)

    def close(self) -> None:
        self._logs.close()

    def get_next_version(self, current: str | int | float | None, channel: None) -> str:
        # The random part tells apart the versions of two forks.
        return f"{int(str(current or 0).partition('.')[0]) + 1:012}.{secrets.token_hex(6)}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        id, namespace = _address(config)

        def look(thread: Thread) -> CheckpointTuple | None:
            saved = thread.find(namespace, get_checkpoint_id(config))
            return saved and self._tuple(id, thread, saved)

        return self._log(id).read(look)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted, end = (config or {}).get("configurable", {}), get_checkpoint_id(before) if before else None

        def matches(saved: Saved) -> bool:
            metadata = self._load(saved.metadata) if filter else {}
            return (
                wanted.get("checkpoint_ns") in (None, saved.namespace)
                and (wanted.get("checkpoint_id") or saved.id) == saved.id
                and (not end or saved.id < end)
                and all(metadata.get(name) == value for name, value in (filter or {}).items())
            )

        found: builtins.list[tuple[str, Thread, Saved]] = []
        for id in [str(wanted["thread_id"])] if "thread_id" in wanted else self._ids_in(_KIND):
            thread, all_saved = self._log(id).read(lambda thread: (thread, [*thread.all()]))
            found += [(id, thread, saved) for saved in all_saved]
        found.sort(key=lambda one: one[2].id, reverse=True)
        newest = (self._tuple(*one) for one in found if matches(one[2]))
        yield from itertools.islice(newest, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        id, namespace = _address(config)

        def history(thread: Thread, channel: str) -> DeltaChannelHistory:
            found, newest_first = DeltaChannelHistory(writes=[]), builtins.list[Write]()
            saved = thread.find(namespace, get_checkpoint_id(config))
            while (
                "seed" not in found
                and saved
                and saved.parent
                and (saved := thread.find(namespace, saved.parent))
            ):
                newest_first += [write for write in thread.writes_of(saved) if write.channel == channel][::-1]
                if version := thread.versions_of(saved).get(channel):
                    found["seed"] = self._join(version.value())
            found["writes"] = [(one.task, channel, self._load(one.value)) for one in reversed(newest_first)]
            return found

        return self._log(id).read(lambda thread: {name: history(thread, name) for name in channels})

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        (id, namespace), values = _address(config), checkpoint["channel_values"]
        versions = checkpoint["channel_versions"]
        changed, about = self._log(id).keepable(
            (
                {name: values[name] for name in new_versions if name in values},
                get_checkpoint_metadata(config, metadata),
            )
        )
        new = {
            name: self._split(name, changed[name]) if name in changed else Value("empty", [])
            for name in new_versions
            if name in versions
        }
        runs = [f"{name} {about[name]}" for name in ("run_id", RUN_KEY) if name in about]  # type: ignore[literal-required]
        saved = Saved(
            namespace=namespace,
            id=checkpoint["id"],
            parent=get_checkpoint_id(config),
            versions=versions,
            deltas=[*about.get("counters_since_delta_snapshot", ())],
            runs=runs,
            rest=self._dump({**checkpoint, "channel_values": None, "channel_versions": None}),
            metadata=self._dump_named("A checkpoint's metadata", about),
        )
        log = self._log(id)

        def make(thread: Thread) -> Entry:
            # It has only the channels that changed, so the others would silently be lost.
            if saved.parent and log.is_reused and not (log.was_erased or namespace in thread.checkpoints):
                raise WrongState("This thread was deleted, or expired, during this run. Begin a new run.")
            return thread.checkpoint_entry(saved, new, self._is_same)

        self._add(id, make, lingers=False)
        return _config(id, namespace, saved.id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        (id, namespace), rows = _address(config), []
        named = self._log(id).keepable(
            [
                {channel: self._saveable_error(value) if channel == ERROR else value}
                for channel, value in writes
            ]
        )
        for number, pair in enumerate(named):
            ((channel, value),) = pair.items()
            raised = value if channel == INTERRUPT and isinstance(value, Sequence) else ()
            ids = [one.id for one in raised if isinstance(one, Interrupt)]
            data = self._dump_named(f"A write to the graph's `{channel}`", value)
            rows.append(Write(task_path, task_id, WRITES_IDX_MAP.get(channel, number), channel, ids, data))
        place = namespace, config["configurable"]["checkpoint_id"]
        # LangGraph calls this in the background, and a step's checkpoint follows its last task's writes.
        self._add(id, lambda thread: thread.writes_entry(place, rows), lingers=True)

    def delete_thread(self, thread_id: str) -> None:
        self._log(thread_id).delete()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete these runs' checkpoints, except any from which another run's rebuilds a delta channel."""
        runs = {f"run_id {run}" for run in _each(run_ids)}
        for id in {id for run in runs for id in self._ids_in(run)}:
            self._keep(id, lambda thread: [saved for saved in thread.all() if runs.isdisjoint(saved.runs)])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        entries = self._log(source_thread_id).read(lambda thread: thread.entries(lambda place: True))
        if entries and str(source_thread_id) != str(target_thread_id):
            log = self._log(target_thread_id)
            log.write(lambda thread: self._change(log, entries))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete these threads, or all but their latest checkpoints and the ancestors that those need."""
        if strategy not in ("keep_latest", "delete"):
            raise BadArgument(f'strategy= must be "keep_latest" or "delete", not {strategy!r:.80}.')
        for id in _each(thread_ids):
            if strategy == "delete":
                self.delete_thread(id)
            else:
                self._keep(
                    id, lambda one: [one.checkpoints[space][last] for space, last in one.latest.items()]
                )

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, **options)
        while one := await asyncio.to_thread(lambda: next(found, None)):
            yield one

    async def aget_delta_channel_history(self, **options: Any) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, **options)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await writing(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await writing(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await writing(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await writing(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await writing(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await writing(self.prune, thread_ids, strategy=strategy)

    def _log(self, thread_id: object) -> Log[Thread]:
        id = check_name(str(thread_id), "A thread's id")
        return self._logs.get_log(Label(THREAD + id, _KIND, id))

    def _ids_in(self, group: str) -> builtins.list[str]:
        return [name.removeprefix(THREAD) for name in self._logs.names_in(group)]

    def _add(self, id: str, make: Callable[[Thread], Entry | None], *, lingers: bool) -> None:
        log = self._log(id)
        log.batcher.add(
            lambda one: self._change(log, [entry]) if (entry := make(one)) else None, lingers=lingers
        )

    def _change(self, log: Log[Thread], entries: Sequence[Entry], afresh: bool = False) -> Change:
        if log.was_erased:  # Or a graph that is still running would save all of its state again.
            raise WrongState("This thread was erased. To use its id again, call delete_thread() first.")
        runs = (run for entry in entries for run in runs_in(entry) if run.startswith("run_id "))
        return Change(entries, [shown(one, self._load_to_show) for one in entries], [_KIND, *runs], afresh)

    def _keep(self, id: str, choose: Callable[[Thread], builtins.list[Saved]]) -> None:
        """Rewrite a thread with only the chosen checkpoints, and the ancestors that they need."""
        log = self._log(id)

        def without_the_rest(thread: Thread) -> Change | None:
            kept = thread.with_ancestors(choose(thread))
            dropped = {(saved.namespace, saved.id) for saved in thread.all()} - kept
            if not dropped:
                return None
            # Writes may come before their checkpoint.
            return self._change(log, thread.entries(lambda place: place not in dropped), afresh=True)

        log.write(without_the_rest)

    def _tuple(self, id: str, thread: Thread, saved: Saved) -> CheckpointTuple:
        values = {name: self._join(version.value()) for name, version in thread.versions_of(saved).items()}
        return CheckpointTuple(
            _config(id, saved.namespace, saved.id),
            self._load(saved.rest) | {"channel_values": values, "channel_versions": dict(saved.versions)},
            self._load(saved.metadata),
            _config(id, saved.namespace, saved.parent) if saved.parent else None,
            [(write.task, write.channel, self._load_write(write)) for write in thread.writes_of(saved)],
        )

    def _split(self, channel: str, value: object) -> Value:
        with naming(f"The graph's `{channel}`", value):
            if type(value) is builtins.list:
                return Value("list", [self._dump(item) for item in value])
            if type(value) is dict and all(type(key) is str for key in value):
                return Value("dict", [self._dump({key: item}) for key, item in value.items()])
            return Value("whole", [self._dump(value)])

    def _is_same(self, old: bytes, new: bytes) -> bool:
        """Tell whether two items hold the same value.

        Their bytes may differ, since each process pickles a set in its own order and every pydantic model has
        one.
        """
        if old == new or len(old) != len(new) or not old.startswith(f"{PICKLED}\n".encode()):
            return old == new
        try:
            return self._dump(self._load(old)) == new
        except (CodeChanged, UnsaveableState):
            return False

    def _saveable_error(self, error: object) -> object:
        """Return a node's error, or its repr if it cannot be saved, so that the error is never hidden."""
        try:
            self._dump(error)
        except UnsaveableState:
            return repr(error)
        return error

    def _load_write(self, write: Write) -> Any:
        try:
            return self._load(write.value)
        except CodeChanged as problem:
            if write.channel != ERROR:
                raise
            return problem  # The class of an old error must not keep the graph's state from being read.

    def _join(self, value: Value) -> Any:
        return value.joined(self._load)

    def _dump(self, value: object) -> bytes:
        kind, data = self.serde.dumps_typed(value)
        return kind.encode() + b"\n" + data

    def _dump_named(self, what: str, value: object) -> bytes:
        with naming(what, value):
            return self._dump(value)

    def _load(self, item: bytes) -> Any:
        kind, _, data = item.partition(b"\n")
        return self.serde.loads_typed((kind.decode(), data))

    def _load_to_show(self, item: bytes) -> Any:
        try:
            return self._load(item)
        except Exception:  # What cannot be shown is still saved.
            return WITHHELD


def _address(config: RunnableConfig) -> tuple[str, str]:
    """Return the thread's id and the namespace that a config names."""
    wanted = config.get("configurable", {})
    if wanted.get("thread_id") is None:
        raise BadArgument('This needs a thread: pass {"configurable": {"thread_id": ...}} as the config.')
    return str(wanted["thread_id"]), wanted.get("checkpoint_ns") or ""


def _config(id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def _each(ids: Sequence[str]) -> Sequence[str]:
    if isinstance(ids, str):
        raise BadArgument("This takes a list of ids, not one string.")
    return ids
