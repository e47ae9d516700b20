"""Tell a model, within a budget, where its agent stands."""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, overload

from hibernate.api.boundaries import Duration, to_seconds
from hibernate.errors import BadArgument, OverBudget
from hibernate.memory.note_values import Note
from hibernate.memory.notes import Notes
from hibernate.memory.plan import Plan, Proposal
from hibernate.memory.situation import Situation, duration, moment, situation
from hibernate.memory.tokens import Count, check_count, check_whole, most_that_fit, tokens_of, without_middle
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.snapshot.redaction_policy import UNOPENED

_SHORT_LINE = 320  # Lines are cut down to this many characters before any is left out.
_MAX_QUERY_CHARACTERS = 1000


class _Section(NamedTuple):
    """A heading and its lines. `keeps` says which lines stay if there is no space for all."""

    title: str
    lines: Sequence[str]
    total: int
    keeps: Literal["first", "last"] = "last"
    detail: str = ""

    def shown(self, number: int, width: int) -> list[str]:
        """Return the section as lines of text, with `number` of its items, each cut to `width`."""
        lines = self.lines[:number] if self.keeps == "first" else self.lines[len(self.lines) - number :]
        which = f"{self.keeps} {number:,} shown" if number else "none shown"
        facts = [f"{self.total:,}", without_middle(self.detail, width), which * (number < self.total)]
        heading = f"{self.title} ({'; '.join(filter(None, facts))}){':' * bool(number)}"
        return ["", heading, *(f"- {without_middle(line, width)}" for line in lines)]


@overload
async def briefing(
    max_tokens: int,
    *,
    count: Count,
    plan: Plan | None = ...,
    goal: str | None = ...,
    notes: Notes | Iterable[Notes] = ...,
    query: str | None = ...,
    k: int = ...,
    max_age: Duration | None = ...,
    role: None = ...,
) -> str: ...
@overload
async def briefing(
    max_tokens: int,
    *,
    count: Count,
    plan: Plan | None = ...,
    goal: str | None = ...,
    notes: Notes | Iterable[Notes] = ...,
    query: str | None = ...,
    k: int = ...,
    max_age: Duration | None = ...,
    role: str,
) -> dict[str, str]: ...
async def briefing(
    max_tokens: int,
    *,
    count: Count,
    plan: Plan | None = None,
    goal: str | None = None,
    notes: Notes | Iterable[Notes] | None = (),
    query: str | None = None,
    k: int = 5,
    max_age: Duration | None = None,
    role: str | None = None,
) -> Any:
    """Describe the goal, the last sleep, the effects already made, the plan and up to `k` notes.

    The result fits in `max_tokens`. It is text or, with `role`, a message, and `count` is given the same. The
    notes are those nearest to `query` (by default the goal and the open tasks) or, with no embedder, the
    newest. This is a boundary.
    """
    max_tokens, k = check_whole(max_tokens, "max_tokens", 1), check_whole(k, "k=", 0)
    check_count(count)
    _check_texts(goal=goal, query=query, role=role)
    if not isinstance(plan, Plan | None):
        raise BadArgument(f"plan= must be a Plan, not a {type(plan).__name__}.")
    seconds = None if max_age is None else to_seconds(max_age, "max_age=")
    goal = goal or (plan.goal if plan else None)
    query = query or " ".join([goal or "", *(task.title for task in (plan.open if plan else ()))])
    found = [
        await _relevant(one, query[:_MAX_QUERY_CHARACTERS].strip(), k, seconds) for one in _notes_list(notes)
    ]
    facts = await situation()
    # Their ages are checked again, as the agent may have been paused since it read them.
    fresh = [note for note in _interleave(found) if _is_fresh(note, facts["now"], seconds)][:k]
    opening = [*([f"Goal: {goal}"] if goal else []), f"Now: {moment(facts['now'])}", *facts["absences"]]
    sections = [section for section in _sections(facts, plan, fresh) if section.total]
    return _fit_to_budget(opening, sections, max_tokens, count, role)


def _check_texts(**texts: str | None) -> None:
    for name, text in texts.items():
        if not (text is None or (isinstance(text, str) and text.strip())):
            raise BadArgument(f"{name}= must be a string that is not empty, or None, not {text!r:.80}.")


def _notes_list(notes: Notes | Iterable[Notes] | None) -> list[Notes]:
    several = list(notes) if isinstance(notes, Iterable) else [] if notes is None else [notes]
    if not all(isinstance(one, Notes) for one in several):
        raise BadArgument(f"notes= must be a Notes, or a list of them, not {notes!r:.80}.")
    return several


async def _relevant(notes: Notes, query: str, k: int, max_age: float | None) -> Sequence[Note]:
    """Return the `k` notes nearest to the query, or the newest if they cannot be searched."""
    if not k:
        return []
    if notes.embedder and query:
        return await notes.search(query, k, max_age=max_age)
    return sorted(await notes.list(max_age=max_age), key=lambda note: note.saved_at, reverse=True)[:k]


def _interleave(lists: Iterable[Sequence[Any]]) -> list[Any]:
    """Return the first item of each list, then the second of each, and so on."""
    return [item for row in itertools.zip_longest(*lists) for item in row if item is not None]


def _is_fresh(note: Note, now: datetime, max_age: float | None) -> bool:
    has_expired = note.expires_at is not None and note.expires_at <= now
    return not has_expired and (max_age is None or (now - note.saved_at).total_seconds() <= max_age)


def _sections(facts: Situation, plan: Plan | None, notes: list[Note]) -> list[_Section]:
    def section(title: str, lines: Iterable[str], keeps: Literal["first", "last"] = "last") -> _Section:
        texts = list(map(_one_line, lines))
        return _Section(title, texts, len(texts), keeps)

    calls, plan = facts["calls"], plan or Plan("None")
    tally = ", ".join(f"{tool} x{calls[tool]:,}" for tool in sorted(calls, key=calls.__getitem__))
    effects = section("Effects already made", facts["effects"])
    reviewed = [one for one in plan.proposals if one.status in ("accepted", "rejected")]
    return [
        effects._replace(total=sum(calls.values()), detail=_one_line(tally)),
        section("Open tasks", (f"[{task.stage}] {task.title}" for task in plan.open), "first"),
        section("Decisions", (f"{one.what} | why: {one.why}" for one in plan.decisions)),
        section("Changes waiting for review", (one.title for one in plan.pending), "first"),
        section("Changes already reviewed", map(_verdict, reviewed)),
        section("Notes", (_cited(note, facts["now"]) for note in notes), "first"),
        section("Tasks done", (task.title for task in plan.done)),
    ]


def _verdict(proposal: Proposal) -> str:
    by, reason = proposal.by and f" by {proposal.by}", proposal.reason and f" | why: {proposal.reason}"
    return f"[{proposal.status}{by or ''}] {proposal.title}{reason or ''}"


def _cited(note: Note, now: datetime) -> str:
    """Return a note as one line, with its namespace, source and age."""
    value = note.value
    if not isinstance(value, str):
        value = json.dumps(with_dicts(to_plain(value, UNOPENED)), ensure_ascii=False)
        value = re.sub(r'\\(["\\])', r"\1", value)  # Redaction knows a value only as it was spelt.
    about = (note.namespace, note.source and f"from {note.source}", f"{duration(now - note.saved_at)} old")
    return f"{note.key}: {value} ({', '.join(filter(None, about))})"


def _one_line(text: str) -> str:
    """Join a text's lines, so that a note or a title cannot pass for a heading.

    Spaces within a line stay as they are, so that redaction still recognises each value.
    """
    return " ".join(filter(None, map(str.strip, text.splitlines())))


def _fit_to_budget(
    opening: list[str], sections: list[_Section], max_tokens: int, count: Count, role: str | None
) -> Any:
    """Return as much of the briefing as fits.

    The opening has priority, then each section's heading, then one line of each section in turn.
    """
    opening = list(map(_one_line, opening))
    owners = _interleave([[number] * len(one.lines[:max_tokens]) for number, one in enumerate(sections)])

    def written(parts: int, width: int) -> Any:
        lines = [without_middle(line, width) for line in opening[:parts]]
        headed = sections[: max(parts - len(opening), 0)]
        chosen = owners[: max(parts - len(opening) - len(sections), 0)]
        for number, section in enumerate(headed):
            lines += section.shown(chosen.count(number), width)
        return "\n".join(lines) if role is None else {"role": role, "content": "\n".join(lines)}

    def fits(parts: int, width: int) -> bool:
        return tokens_of(written(parts, width), count) <= max_tokens

    parts = len(opening) + len(sections) + len(owners)
    widest = max(map(len, itertools.chain(opening, *([one.detail, *one.lines] for one in sections))))
    if fits(parts, widest):
        return written(parts, widest)
    if parts := most_that_fit(parts, lambda number: fits(number, _SHORT_LINE)):
        more = most_that_fit(widest - _SHORT_LINE, lambda extra: fits(parts, _SHORT_LINE + extra))
        return written(parts, _SHORT_LINE + more)
    least = tokens_of(written(1, _SHORT_LINE), count)
    raise OverBudget(
        f"A briefing's first line takes {least:,} tokens, and it has {max_tokens:,}. Raise max_tokens."
    )
