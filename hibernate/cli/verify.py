"""`hibernate verify`: authenticate what the store holds. It needs neither Redis nor the agents' code."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from hibernate.cli.output import Json, print_json, say, tracking
from hibernate.cli.targets import empty_store
from hibernate.client.handle import not_found
from hibernate.client.records import find_agent
from hibernate.errors import UnreadableState
from hibernate.keys.keyring import Keys, check_keys
from hibernate.settings import load_settings
from hibernate.storage.notes.maintenance import verify_notes
from hibernate.storage.notes.namespace import Namespace, namespace_refs
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from hibernate.storage.verify import Findings, verify_agent
from hibernate.store.objects.interface import Store
from hibernate.store.objects.url import open_store

commands = typer.Typer()

_AGENTS_AT_ONCE = 8


@commands.command()
def verify(
    ids: Annotated[list[str] | None, typer.Argument(help="Agents' ids. With none, every agent.")] = None,
    as_json: Json = False,
) -> None:
    """Read and authenticate every retained snapshot, record, signal and note. Changes nothing."""
    settings = load_settings()
    store = open_store(settings.store_url)
    keys = check_keys(settings, store)
    if keys is None:
        raise empty_store(settings)
    asked = {find_agent(store, keys, id).ref: id for id in ids or ()}
    refs = list(asked or agent_refs(store))
    found: dict[str, Findings] = {}
    with ThreadPoolExecutor(_AGENTS_AT_ONCE) as threads:
        results = threads.map(lambda ref: verify_agent(StoredAgent(store, keys, ref)), refs)
        for ref in tracking(refs, "Verifying"):
            if findings := next(results):
                found[ref] = findings
            elif asked:
                raise not_found(asked[ref], StoredAgent(store, keys, ref))
    problems = [{"ref": ref, "problem": text} for ref, one in found.items() for text in one.problems]
    totals = {
        name: sum(getattr(one, name) for one in found.values()) for name in ("chunks", "messages", "bytes")
    }
    totals["notes"] = 0 if asked else _verify_notes(store, keys, problems)
    if as_json:
        print_json({"ok": not problems, "agents": len(found), **totals, "problems": problems})
    else:
        for problem in problems:
            say((problem["ref"], "bold red"), f" {problem['problem']}")
        counts = ", ".join(f"{name}: {count:,}" for name, count in {"Agents": len(found), **totals}.items())
        say(
            f"{counts}. ",
            (f"Problems: {len(problems):,}.", "bold red") if problems else ("All sound.", "green"),
        )
    raise typer.Exit(1 if problems else 0)


def _verify_notes(store: Store, keys: Keys, problems: list[dict[str, str]]) -> int:
    """Verify every namespace of notes, add to `problems`, and return how many notes there are."""

    def count_notes(ref: str) -> int:
        try:
            return verify_notes(Namespace(store, keys, ref))
        except UnreadableState as error:
            problems.append({"ref": ref, "problem": str(error)})
            return 0

    return sum(at_once(count_notes, list(namespace_refs(store))))
