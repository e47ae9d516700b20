"""One module owns the agent's state machine, and the design describes all of it."""

import ast
import inspect
import re
from pathlib import Path

from hibernate import errors
from hibernate.model import transitions
from hibernate.model.stop_codes import StopCode

ROOT = Path(__file__).parents[2]
FIELDS = {"state", "reason", "pinned", "failures"}
# Other things that have a field of the same name.
NOT_MANIFESTS = {"self", "call"}


def writes_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if node.attr in FIELDS and ast.unparse(node.value) not in NOT_MANIFESTS:
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".clone"):
            yield from (keyword.arg for keyword in node.keywords if keyword.arg in FIELDS)


def test_only_transitions_set_the_fields_of_the_state_machine():
    owner = Path(transitions.__file__)
    assert {write.rpartition(".")[2] for write in writes_in(owner.read_text())} == FIELDS
    paths = [path for name in ("hibernate", "scheduler", "workers") for path in (ROOT / name).rglob("*.py")]
    others = [path for path in paths if not path.samefile(owner)]
    assert [(path.name, write) for path in others for write in writes_in(path.read_text())] == []


def test_the_design_has_a_row_for_each_transition():
    section = (ROOT / "docs/design.md").read_text().partition("\n## States\n")[2].partition("\n## ")[0]
    functions = inspect.getmembers(transitions, inspect.isfunction)
    assert sorted(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == [name for name, _ in functions]


def test_each_error_that_stops_an_agent_has_a_stop_code():
    kinds = [kind for kind in vars(errors).values() if inspect.isclass(kind)]
    codes = {kind.code for kind in kinds if issubclass(kind, errors.UnreadableState)}
    assert codes and codes <= set(StopCode)
