"""Run resumable code with no runtime, saving it to bytes and restoring it at every `pause`."""

import asyncio
import importlib.util
import itertools
import sys
import textwrap

from hibernate.api.registry import inside_agent
from hibernate.capture.context_managers import can_stay_open
from hibernate.capture.stack import dump_stack
from hibernate.frames import Stack, Step, current_stack, restore
from support.saving import Saver, loads

_numbers = itertools.count()


class Thrown(BaseException):
    pass


class Pause(Step):
    """Gives `value` back, or raises it if it is an exception."""

    def __init__(self, value=None, paused=False):
        super().__init__("pause")
        self.value, self.paused = value, paused

    def recipe(self):
        return Pause, (self.value,)

    async def begin(self):
        if not self.paused:
            await asyncio.sleep(0)
        if isinstance(self.value, BaseException):
            raise self.value
        return self.value


def run_to_pause(root):
    """The bytes of `root` at its next pause, after which it is thrown away. StopIteration if it ends."""
    stack = Stack(can_stay_open=lambda manager, frame: can_stay_open(manager, {}, frame))
    tokens = current_stack.set(stack), inside_agent.set(True)
    try:
        root.send(None)
        frames = root.chain()
        try:
            saver = Saver()
            saver.keep(dump_stack(saver.snapshots, frames, "", {}, outcome=frames[-1].awaited.value))
            return saver.to_bytes()
        finally:
            stack.dropped = Thrown
            try:
                root.throw(Thrown())
            except Thrown:
                pass
            else:
                raise AssertionError("a dropped frame went on")
    finally:
        for token in tokens:
            token.var.reset(token)


def wake(data):
    snapshot = loads(data)
    pause = Pause(snapshot.outcome, paused=True)
    pause.keep_quiet()
    return restore(snapshot.frames, pause)


def run_restoring(root):
    """The result, and how many times the stack was rebuilt from bytes."""
    for restores in itertools.count():
        try:
            data = run_to_pause(root)
        except StopIteration as done:
            return done.value, restores
        root = wake(data)
    raise AssertionError


def load_module(folder, source, name=None):
    name = name or f"generated_{next(_numbers)}"
    path = folder / f"{name}.py"
    path.write_text(textwrap.dedent(source))
    module = sys.modules[name] = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location(name, path)
    )
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def _observe(module, run):
    try:
        result = ("returned", repr(run(module.main())))
    except Exception as error:
        chain = [error, error.__cause__, error.__context__]
        result = ("raised", [(type(link).__name__, getattr(link, "args", None)) for link in chain])
    return result, module.LOG


PRELUDE = """
import sys
from support.stepping import Pause as pause
LOG = []
def note(value):
    LOG.append(repr(value))
    return value
"""


def both_ways(folder, source):
    """What `main()` does on plain asyncio, and what it does when restored at every pause."""
    source = PRELUDE + textwrap.dedent(source)
    plain = load_module(folder, "def resumable(function): return function" + source)
    saved = load_module(folder, "from hibernate import resumable" + source)
    try:
        return _observe(plain, asyncio.run), _observe(saved, lambda root: run_restoring(root)[0])
    finally:
        del sys.modules[plain.__name__], sys.modules[saved.__name__]
