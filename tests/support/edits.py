"""Generate an agent with one wait, edit it, and work out what its sleeper may do on the new code.

Each item leaves a mark that says which item it is, whatever its text or its tool has become.
"""

import itertools
from dataclasses import dataclass, replace

from support.redeploying import TOOLS

# Where an item can be, in the order in which they run. The wait is in a loop in a helper.
BEFORE = ("start", "finished helper", "branch", "plain def", "top of helper", "top of loop")
AFTER = ("end of loop", "end of helper", "method", "later loop", "later helper", "end")
_PROGRAM = """
@resumable
async def prepare(state):
    {finished helper}

def tidy(state):
    {plain def}

@resumable
async def ask(state):
    {top of helper}
    for _ in range(1):
        {top of loop}
        await receive("go")
        {end of loop}
    {end of helper}

class Desk:
    @resumable
    async def close(self, state):
        {method}

async def finish(state):
    {later helper}

@agent
async def main():
    state = State()
    {start}
    await prepare(state)
    if state:
        {branch}
    tidy(state)
    await ask(state)
    await Desk().close(state)
    for _ in range(1):
        {later loop}
    await finish(state)
    {end}
"""
_SUPPORT = """
class State:
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Marks(name) if name.startswith("list") else 0

    def __setattr__(self, name, value):
        note(name)

class Marks(str):
    def append(self, value):
        note(str(self))
"""
_TEXTS = (
    "alpha",
    "bravo",
    "coral",
    "delta",
    "eagle",
    "frost",
    "grape",
    "hotel",
    "india",
    "jolly",
    "koala",
    "lemon",
)


@dataclass(frozen=True)
class Item:
    number: int
    kind: str  # "step", "sum" or "list".
    tool: str = "send"
    edits: int = 0

    @property
    def mark(self):
        return _TEXTS[self.number] if self.kind == "step" else f"{self.kind}{self.number}"

    @property
    def line(self):
        if self.kind == "step":
            return f'await {self.tool}("{self.mark}{" again" * self.edits}")'
        constant = 10 * self.number + self.edits
        return (
            f"state.{self.mark} += {constant}"
            if self.kind == "sum"
            else f"state.{self.mark}.append({constant})"
        )


def source(places):
    text = _PROGRAM
    for place, items in places.items():
        text = text.replace(f"{{{place}}}", "; ".join(item.line for item in items) or "pass")
    return TOOLS + _SUPPORT + text


def marks(places, side):
    return [item.mark for place in side for item in places[place]]


class Editor:
    """`old` and `new` have the items at each place."""

    def __init__(self, random):
        self._random, self._numbers = random, itertools.count()
        self.new = {place: [] for place in BEFORE + AFTER}
        for _ in range(random.randint(2, 7)):
            self._put(self._fresh(), BEFORE + AFTER)
        self.old = {place: [*items] for place, items in self.new.items()}
        for _ in range(random.randint(1, 4)):
            random.choice([self._add, self._remove, self._reword, self._shift, self._cross])()

    def _fresh(self):
        kind, tool = (
            self._random.choice(["step", "step", "sum", "list"]),
            self._random.choice(["send", "charge"]),
        )
        return Item(next(self._numbers), kind, tool)

    def _put(self, item, side):
        place = self._random.choice([one for one in side if one != "plain def" or item.kind != "step"])
        self.new[place].insert(self._random.randint(0, len(self.new[place])), item)

    def _take(self):
        place = self._random.choice([place for place, items in self.new.items() if items] or [None])
        if place is None:
            return self._fresh(), BEFORE
        return self.new[place].pop(
            self._random.randrange(len(self.new[place]))
        ), BEFORE if place in BEFORE else AFTER

    def _add(self):
        self._put(self._fresh(), BEFORE + AFTER)

    def _remove(self):
        self._take()

    def _shift(self):
        self._put(*self._take())

    def _reword(self):
        item, side = self._take()
        self._put(replace(item, edits=item.edits + 1), side)

    def _cross(self):
        item, side = self._take()
        item = replace(item, edits=item.edits + self._random.randint(0, 1))
        item = replace(item, tool=self._random.choice([item.tool, "send", "charge"]))
        self._put(item, AFTER if side is BEFORE else BEFORE)

    def _steps(self, places, side):
        return {(item.number, item.tool) for place in side for item in places[place] if item.kind == "step"}

    @property
    def has_crossed(self):
        ways = ((BEFORE, AFTER), (AFTER, BEFORE))
        return any({*marks(self.old, one)} & {*marks(self.new, other)} for one, other in ways)

    @property
    def looks_like_a_move(self):
        """One side has lost a step, and the other has gained one."""
        return any(
            self._steps(self.old, one) - self._steps(self.new, one)
            and self._steps(self.new, other) - self._steps(self.old, other)
            for one, other in ((BEFORE, AFTER), (AFTER, BEFORE))
        )
