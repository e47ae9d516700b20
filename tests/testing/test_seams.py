"""`hibernate.testing` reaches the rest of hibernate only through public names and declared seams."""

import ast
from pathlib import Path

import pytest

import hibernate.testing

SOURCES = {
    str(path.relative_to(root)): path.read_text()
    for root in [Path(hibernate.testing.__file__).parent]
    for path in root.rglob("*.py")
}
OTHER_PROJECTS_NAMES = {"_current_frames"}  # To find a debugger, and the user's line for an error message.


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def root_of(node):
    """Return the name that a chain such as `a.b[c].d` starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)


def own_private_names(source):
    """Return the private attributes and methods that this source defines."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and root_of(node) == "self":
            yield node.attr


OWN_NAMES = {name for source in SOURCES.values() for name in own_private_names(source)}
# The soak's own classes share these. Elsewhere a private name, even one that testing/ also uses, is suspect.
SHARED_IN_THE_SOAK = {"_id", "_planted", "_seen", "_steps"}


def violations(source):
    tree = ast.parse(source)
    ours = {
        alias.asname or alias.name.partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] == "hibernate"
    }
    for node in ast.walk(tree):
        if problem := problem_of(node, ours):
            yield f"line {node.lineno} {problem}: {ast.unparse(node)}"


def problem_of(node, ours):
    match node:
        case ast.ImportFrom(names=names) if any(is_private(one.name) or one.name == "patch" for one in names):
            return "imports a private name, or `patch`"
        case ast.Attribute(attr="patch" | "_getframe" | "currentframe" | "__dict__"):
            return "patches, or walks the stack"
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()) if (
            root_of(node) in ours
        ):
            return "assigns into something imported"
        case ast.Attribute(attr="__code__" | "__name__") if root_of(node) in ours:
            return "recognises our code"
        case ast.Attribute(value=ast.Name(id="self"), attr=name) if is_private(name):
            return None if name in OWN_NAMES else "uses a private name of a base class"
        case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))):
            return None if not is_private(node.attr) or node.attr in OWN_NAMES else "calls a private method"
        case ast.Attribute(attr=name) if is_private(name):
            return None if name in SHARED_IN_THE_SOAK | OTHER_PROJECTS_NAMES else "uses a private name"
        case ast.Call(func=ast.Name(id="vars")):
            return "opens a namespace"
        case ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[target, *_]) if root_of(target) in ours:
            return "assigns into something imported"
        case ast.Call(func=ast.Attribute(attr="startswith"), args=[prefix]) if "hibernate." in ast.unparse(
            prefix
        ):
            return "recognises our code"
    return None


def test_nothing_in_the_testing_package_patches_or_recognises_the_rest():
    assert len(SOURCES) > 40
    assert [f"{path}, {one}" for path, source in SOURCES.items() for one in violations(source)] == []


@pytest.mark.parametrize(
    "line",
    [
        "from unittest.mock import patch",
        "mock.patch.object(driver, 'ToolCall', Mine)",
        "from hibernate.workers.local import _run_loop",
        "driver.ToolCall = Mine",
        "driver.handlers[0] = Mine",
        "setattr(driver, 'ToolCall', Mine)",
        "vars(driver).update(ToolCall=Mine)",
        "driver.__dict__.update(ToolCall=Mine)",
        "handle._stored.read_head()",
        "self._in_a_base_class",
        "sys._getframe()",
        "frame.f_code is driver.Driver.drop.__code__",
        "module == driver.__name__",
        "module.startswith('hibernate.')",
    ],
)
def test_the_check_finds_each_kind_of_patch(line):
    assert list(violations(f"from hibernate.runtime import driver\n{line}"))
