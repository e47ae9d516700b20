"""Constructs that the generated programs do not reach. Each is compared with plain asyncio."""

import inspect
import sys
import traceback

import pytest

import hibernate
from support.stepping import Pause, both_ways, load_module, run_restoring

PROGRAMS = {
    "methods, super and private names": """
        class Base:
            @resumable
            async def work(self, n):
                return await pause(n) + 1
        class Child(Base):
            __secret = 5
            @resumable
            async def work(self, n, /, *rest, __scale=2, **options):
                __local = await super().work(n)
                return __local * self.__secret * __scale, rest, options, await self.made(), await self.free(1)
            @classmethod
            @resumable
            async def made(cls):
                return await pause(cls.__name__)
            @staticmethod
            @resumable
            async def free(n):
                return await pause(n)
        @resumable
        async def main():
            return await Child().work(1, 2, self=3)
    """,
    "deep recursion": """
        @resumable
        async def down(n):
            return await pause(0) if n == 0 else n + await down(n - 1)
        @resumable
        async def main():
            return await down(400)
    """,
    "a closure from a factory": """
        def counter(start):
            @resumable
            async def bump(by=1):
                nonlocal start
                start += await pause(by)
                return start
            return bump
        @resumable
        async def main():
            one, other = counter(0), counter(10)
            return [await one(), await other(2), await one(), one.__qualname__]
    """,
    "a closure shares a variable that is not bound yet, or no longer": """
        class Till:
            @resumable
            async def count(self):
                read = lambda: __sum
                __sum = await pause(4)
                return read()
        @resumable
        async def main():
            def charge(amount):
                nonlocal spent
                spent = amount
            @resumable
            async def later():
                await pause()
                return order
            class Line:
                def text(self):
                    return order, gone
            gone = 1
            del gone
            await pause()
            spent = 0
            charge(30)
            order, gone = await pause("A-1"), 2
            return spent, await later(), Line().text(), await Till().count()
    """,
    "a closure shares a variable that was left out": """
        import threading
        @resumable
        async def main():
            lock = threading.Lock()
            def unused():
                return lock
            await pause()
            def replace():
                nonlocal lock
                lock = "replaced"
            await pause()
            lock = "own"
            replace()
            return lock
    """,
    "anext with a default": """
        END = []
        class Pages:
            left = 2
            @resumable
            async def __anext__(self):
                await pause()
                if not self.left:
                    raise StopAsyncIteration
                self.left -= 1
                return self.left
        class Empty:
            async def __anext__(self):
                raise StopAsyncIteration
        @resumable
        async def shadowing(anext):
            return await anext(1, 2)
        @resumable
        async def main():
            pages = Pages()
            while (page := await anext(pages, END)) is not END:
                note(page)
            note([await anext(await pause(Empty()), note(await pause(n))) for n in range(2)])
            try:
                await anext(5, None)
            except TypeError as error:
                note(error)
            return await shadowing(lambda a, b: pause(a + b))
    """,
    "aliases across frames": """
        @resumable
        async def fill(items):
            items.append(await pause(1))
        @resumable
        async def main():
            items = []
            both = [items, items]
            await fill(items)
            return both, both[0] is items
    """,
    "globals are not copied": """
        TOTAL, TABLE = 0, {"log": []}
        @resumable
        async def main():
            global TOTAL
            key, read = "log", lambda: TOTAL
            TOTAL += await pause(2)
            LOG.append(await pause("direct"))
            TABLE[key].append(await pause(3))
            TABLE["n"] = await pause(4)
            return TOTAL, read(), TABLE
    """,
    "a comprehension's variable is its own": """
        x = "global"
        @resumable
        async def main():
            made = []
            for n in range(2):
                made += [lambda: x for x in (n, n + 10) if await pause(True)]
            return x, [f() for f in made], [last := await pause(x) for x in "ab"], last
    """,
    "definitions with awaits in their headers": """
        @resumable
        async def main():
            import os.path
            from math import pi as circle
            class Local(await pause(dict)):
                size = 3
            @(await pause(staticmethod))
            def inner(a=await pause(1), *, b=await pause(2)):
                return a + b
            value = Local(k=1)
            await pause()
            return os.path.sep, circle, inner(), Local.__qualname__, inner.__qualname__, type(value) is Local
    """,
    "a return overridden in finally": """
        @resumable
        async def main():
            try:
                try:
                    return 1
                finally:
                    for _ in range(1):
                        try:
                            return 2
                        finally:
                            break
            finally:
                await pause()
    """,
    "the handled exception is unbound afterwards": """
        @resumable
        async def main():
            try:
                raise OSError(2, "gone", "file")
            except OSError as error:
                await pause()
                note((error.filename, sys.exception() is error))
            try:
                error
            except NameError:
                return sys.exception().__context__
    """,
    "exception groups": """
        @resumable
        async def main():
            try:
                await pause(ExceptionGroup("both", [KeyError(1), ValueError(2)]))
            except* KeyError as keys:
                note(keys)
            except* ValueError as values:
                note(values)
            finally:
                await pause()
    """,
    "match patterns": """
        @resumable
        async def main():
            for subject in ({"a": 1, "b": 2}, [1, 2, 3], 4.5, "other"):
                match await pause(subject):
                    case {"a": first, **rest} if await pause(first):
                        note((await pause(first), rest))
                    case [_, *tail]:
                        note(await pause(tail))
                    case float(number):
                        note(await pause(number))
    """,
    "calls made before they are awaited": """
        @resumable
        async def double(n):
            return await pause(2 * n)
        @resumable
        async def main():
            return [await call for call in [double(1), pause(3), double(5)]]
    """,
    "slices and deletes": """
        class Grid:
            def __getitem__(self, key): return key
            def __setitem__(self, key, value): note((key, value))
            def __delitem__(self, key): note(key)
        @resumable
        async def main():
            grid = Grid()
            grid[1 : await pause(2), ::3] += (await pause(4),)
            del (grid[await pause(5) :], grid[6])
            return grid[1:2, await pause(3)]
    """,
    "values that are never read again": """
        import re, threading
        @resumable
        async def main():
            lock = threading.Lock()
            for text in ("a1", "b2"):
                with open(__file__) as f:
                    f.read()
                if text and (found := re.search("[0-9]", text)):
                    note(found.group())
                await pause([f for f in text])
            del lock
    """,
}
if sys.version_info >= (3, 12):
    PROGRAMS["type parameters"] = """
        @resumable
        async def main[T]() -> T:
            return await pause(1), T.__name__
    """
if sys.version_info >= (3, 14):
    PROGRAMS["template strings"] = """
        @resumable
        async def main():
            return t"{note(1)} and {await pause(2)!r:>{await pause(3)}}"
    """


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_behaves_as_plain_python_does(tmp_path, name):
    plain, restored = both_ways(tmp_path, PROGRAMS[name])
    assert plain[0][0] == "returned"
    assert restored == plain


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield 1", "async generator"),
        ("return locals()", r"locals\(\).*:4"),
        ("return eval('1')", r"eval\(\)"),
        ("try: pass\n    except (await x): pass", "await in an except clause"),
        ("try: pass\n    except UnboundLocalError: pass", "Catch NameError"),
        (
            "".join(f"for _ in x:\n{'    ' * (n + 2)}" for n in range(20)) + "await x",
            "nested.*@resumable helper",
        ),
    ],
    ids=range(6),
)
def test_what_cannot_be_resumed_is_refused_at_decoration(tmp_path, body, message):
    with pytest.raises(hibernate.NotResumable, match=message):
        load_module(tmp_path, f"import hibernate\n@hibernate.resumable\nasync def f():\n    {body}\n")


def test_missing_source_and_plain_functions_are_refused():
    namespace = {}
    exec("async def f(): pass", namespace)
    with pytest.raises(hibernate.NotResumable, match="source of `f` is not available"):
        hibernate.agent(namespace["f"])
    with pytest.raises(hibernate.NotResumable, match="not an `async def`"):
        hibernate.agent(lambda: None)


@hibernate.resumable
async def failing(divisor: int, *, unused: str = "x") -> float:
    """Divides."""
    await Pause()
    return 1 / await Pause(divisor)


def test_tracebacks_show_the_users_line():
    with pytest.raises(ZeroDivisionError) as caught:
        run_restoring(failing(0))
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.name, last.line) == (__file__, "failing", "return 1 / await Pause(divisor)")


def test_it_still_looks_like_the_function():
    assert inspect.iscoroutinefunction(failing)
    assert str(inspect.signature(failing)) == "(divisor: int, *, unused: str = 'x') -> float"
    assert (failing.__name__, failing.__doc__) == ("failing", "Divides.")
    assert inspect.get_annotations(failing) == {"divisor": int, "unused": str, "return": float}
    with pytest.raises(TypeError, match=r"failing\(\) missing 1 required"):
        failing()
    with pytest.warns(RuntimeWarning, match="'failing' was never awaited"):
        failing(1)
