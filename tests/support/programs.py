"""Generates async programs that await in every position, and log each side effect."""

import itertools

LIBRARY = """
class Manager:
    def __init__(self, tag, swallow):
        self.tag, self.swallow = tag, swallow
    def __enter__(self):
        return note(("enter", self.tag))[1]
    def __exit__(self, kind, error, traceback):
        note(("exit", self.tag, error, sys.exception()))
        return self.swallow
    @resumable
    async def __aenter__(self):
        return await pause(self.__enter__())
    @resumable
    async def __aexit__(self, kind, error, traceback):
        await pause(0)
        return self.__exit__(kind, error, None)

class Stream:
    def __init__(self, size):
        self.__left = size
    def __aiter__(self):
        return self
    @resumable
    async def __anext__(self):
        self.__left -= await pause(1)
        if self.__left < 0:
            raise StopAsyncIteration
        return self.__left

def total(*args, **kwargs):
    note((args, kwargs))
    return sum(args) + sum(kwargs.values())

def fuel(tank):
    tank[0] -= 1
    return tank[0] > 0
"""

VARIABLES = ["a", "b", "c"]
EXPRESSIONS = [
    "(await pause({e}))",
    "(await pause({e}))",
    "(await pause(note({e})))",
    "(await pause({e} if {e} % 5 else ValueError({n})))",
    "note({e})",
    "(({e} + {e} * {e}) % 97)",
    "({e} and {e})",
    "({e} or {e} or {e})",
    "(not {e})",
    "({e} if {e} else {e})",
    "({e} < {e} <= {e})",
    "({v} := {e})",
    "total({e}, *xs, {e}, k={e}, **table)",
    "total(*xs, k={e})",
    "[{e}, *xs, {e}][{e} % 2]",
    "len(note({{{e}: {e}, **table, {e}: {e}}}))",
    "len(note(sorted({{{e}, *xs, {e}}})))",
    "len(note(xs[{e} % 3 : {e} % 5]))",
    "len(note(f'{{xs}}{{{e}!r:>{{{e} % 4}}}}{{{e}}}'))",
    "(xs.append({e}) or 1)",
    "bump({e})",
    "(await step({e}))",
    "(lambda q={e}: q + {v})()",
    "sum([{inner} + a for a in range({plain} % 3) if {inner}])",
    "sum({{i: {inner} for i in range(2) for j in [{plain}, i]}}.values())",
    "len({{{inner} + i async for i in Stream(2)}})",
    "sum(f() for f in [(lambda: i) for i in range(2) if await pause(1)])",
    "sum(i + {v} for i in [{plain}, await pause(2)])",
]
SIMPLE = [
    "{v} = {e}",
    "{v} = {e}",
    "{v} += {e}",
    "{v}: int = {e}",
    "note({e})",
    "note(({e}, sys.exception()))",
    "table['x'] += {e}",
    "xs[{e} % 2] = {v} = {e}",
    "{v}, xs[{e} % 2], *rest = {e}, {e}, {e}",
    "xs[{e} % 2] -= {e}",
    "xs += [{e}]; del xs[{e} % 2]",
    "assert {e} + 1, {e}",
    "if {e} % 3 == 0: return {e}",
    "if {e} % 3 == 0: raise KeyError({e})",
    "if {e} % 3 == 0: raise ValueError({e}) from KeyError({e})",
]


class Writer:
    def __init__(self, random):
        self.random = random
        self.numbers = itertools.count(1)
        self.helpers = []

    def fill(self, pattern, depth, banned=()):
        """Comprehensions forbid `:=` in places, and f-strings before 3.12 forbid nested quotes."""
        writer = self
        if "f'" in pattern:
            banned = (*banned, "'", "{{", "lambda", ":=")

        class Parts(dict):
            def __missing__(self, kind):
                if kind == "v":
                    return writer.random.choice(VARIABLES)
                if kind == "n":
                    return next(writer.numbers)
                return writer.expression(depth - 1, banned if kind == "e" else (*banned, ":="))

        return pattern.format_map(Parts())

    def expression(self, depth, banned=()):
        if depth <= 0 or self.random.random() < 0.25:
            return self.random.choice([*VARIABLES, "0", "1", f"(await pause({self.random.randrange(7)}))"])
        patterns = EXPRESSIONS + [f"(await {helper}({{e}}))" for helper in self.helpers]
        allowed = [pattern for pattern in patterns if not any(text in pattern for text in banned)]
        return self.fill(self.random.choice(allowed), depth, banned)

    def block(self, depth, extra=()):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth, extra)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, extra):
        random = self.random
        if depth <= 0 or random.random() < 0.35:
            return [self.fill(random.choice([*SIMPLE, *extra, *extra]), random.randint(1, 3))]
        in_loop = (*extra, "if {e} % 2: break", "if {e} % 2: continue")
        in_handler = (*extra, "if {e} % 2: raise")
        loops = ["for {v} in [{e}, {e}]:", "while fuel(tank) and {e}:", "async for {v} in Stream({e} % 3):"]
        loops += ["for {v} in table.values():", "for xs[{e} % 2] in range(2):"]
        managers = "Manager({e}, {e} % 2) as {v}" + random.choice(["", ", Manager({n}, 0)"])
        handlers = [
            ("except KeyError as error:", in_handler),
            (random.choice(["except:", "except ValueError:"]), in_handler),
        ]
        final = ("finally:", extra)
        clauses = random.choice(
            [
                [("if {e}:", extra), ("elif {e}:", extra), ("else:", extra)][: random.randint(1, 3)],
                [(random.choice(loops), in_loop), ("else:", extra)][: random.randint(1, 2)],
                [(random.choice(loops), in_loop), ("else:", extra)][: random.randint(1, 2)],
                [("try:", extra), *handlers, ("else:", extra), final][: random.randint(2, 5)],
                [("try:", extra), final],
                [(f"{random.choice(['with', 'async with'])} {managers}:", extra)],
                [("case [0, {v}] | [{v}, 1]:", extra), ("case [_, {v}] if {e}:", extra), ("case _:", extra)],
            ]
        )
        lines = []
        for header, allowed in clauses:
            header = header.replace("[0, {v}] | [{v}, 1]", "[0, a] | [a, 1]")
            lines += [self.fill(header, random.randint(1, 2)), *self.block(depth - 1, allowed)]
        if lines[0].startswith("case"):
            return [self.fill("match ({e} % 3, {e}):", 2), *(f"    {line}" for line in lines)]
        return lines

    def survivable(self, depth):
        """Most programs would otherwise end at their first exception, with little of them run."""
        body = [f"        {line}" for line in self.statement(depth, ())]
        return [
            "    try:",
            *body,
            "    except Exception as error:",
            "        note((error, error.__context__))",
        ]

    def function(self, name, depth):
        return [
            "@resumable",
            f"async def {name}(a=1):",
            "    b, c, xs, table, tank = 2, 3, [4, 5], {'x': 6, 'y': 7}, [4]",
            "    def bump(by):",
            "        nonlocal b",
            "        b = (b + by) % 11",
            "        return b",
            "    @resumable",
            "    async def step(n):",
            "        nonlocal c",
            "        c = (c + await pause(n)) % 13",
            "        return c if n % 3 < 2 else await step(n + 1)",
            *(line for _ in range(depth + 1) for line in self.survivable(depth)),
            "    note((a, b, c, xs, table))",
            "    return a",
        ]


def program(random):
    writer = Writer(random)
    lines = writer.function("helper", 1)
    writer.helpers.append("helper")
    return LIBRARY + "\n".join([*lines, *writer.function("main", random.choice([2, 2, 3]))]) + "\n"
