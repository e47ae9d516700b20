"""What importing an adapter says without its framework, and that the core needs none. In fresh processes."""

import pytest

pytestmark = pytest.mark.cold

# For each extra: its adapter, its framework's distribution, and that one's import name.
EXTRAS = {
    "langgraph": ("langgraph", "langgraph", "langgraph"),
    "pydantic-ai": ("pydantic_ai", "pydantic-ai-slim", "pydantic_ai"),
    "openai-agents": ("openai_agents", "openai-agents", "agents"),
    "adk": ("adk", "google-adk", "google.adk"),
    "otel": ("otel", "opentelemetry-api", "opentelemetry"),
}
FRAMEWORKS = [name for _, _, name in EXTRAS.values()]
ADAPTERS = [adapter for adapter, _, _ in EXTRAS.values()]
DISTRIBUTIONS = [distribution for _, distribution, _ in EXTRAS.values()]

IMPORT_EACH = f"""
import importlib, sys
import hibernate

sys.modules.update(dict.fromkeys({FRAMEWORKS}))
for adapter in {ADAPTERS}:
    try:
        importlib.import_module(f"hibernate.contrib.{{adapter}}")
    except hibernate.MissingExtra as error:
        print(isinstance(error, ImportError), error)
"""
UNINSTALL = f"""
from importlib.machinery import PathFinder

find = PathFinder.find_distributions
PathFinder.find_distributions = lambda *args: (one for one in find(*args) if one.name not in {DISTRIBUTIONS})
"""


def messages(site, source):
    done = site.python("-c", source)
    assert done.stderr == ""
    return zip(EXTRAS, DISTRIBUTIONS, done.stdout.splitlines(), strict=True)


def test_a_missing_extra_names_the_install_command(bare_site):
    for extra, distribution, message in messages(bare_site, UNINSTALL + IMPORT_EACH):
        assert message.startswith(f"True This adapter needs {distribution},")
        assert message.endswith(f"pip install '.[{extra}]'")


@pytest.mark.parametrize("version", ["0.0.1", "99.0"])
def test_an_unsupported_version_says_so_at_import(bare_site, version):
    for name in DISTRIBUTIONS:  # The current folder comes first on the path.
        folder = bare_site.folder / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    for extra, distribution, message in messages(bare_site, IMPORT_EACH):
        assert message.startswith(f"True {distribution} {version} is not supported: this adapter needs ")
        assert ">=" in message and message.endswith(f"pip install '.[{extra}]'")


def test_a_worker_and_the_rest_of_the_core_import_no_framework(site):
    site.write("""
        import sys
        import hibernate.testing

        @hibernate.tool
        def imported():
            return list(sys.modules)

        @hibernate.agent
        async def look():
            return await imported()
    """)
    # redis-py imports this one where it can, so it is hidden.
    (site.folder / "opentelemetry.py").write_text("raise ImportError")
    site.worker()
    in_worker = site.client.start("look").result(timeout=60)
    assert {"hibernate.cli.app", "hibernate.workers.worker"} <= set(in_worker)
    assert set(in_worker).isdisjoint([*FRAMEWORKS, "hibernate.contrib"])


@pytest.mark.parametrize(
    ("adapter", "module", "name"),
    [
        ("pydantic_ai", "pydantic_ai.durable_exec._toolset", "wrap_tool_call_result"),
        ("openai_agents", "agents.run_internal.run_loop", "get_response_with_retry"),
        ("langgraph", "langgraph.pregel._runner", "arun_with_retry"),
        ("adk", "google.adk.flows.llm_flows.tools._caller", "_call_tool_async"),
    ],
)
def test_a_private_function_that_has_changed_is_refused_at_import(bare_site, adapter, module, name):
    pytest.importorskip(module)
    source = f"""
import hibernate, {module} as module
for change in (lambda: setattr(module, "{name}", lambda other: None), lambda: delattr(module, "{name}")):
    change()
    try:
        import hibernate.contrib.{adapter}
    except hibernate.MissingExtra as error:
        print(error)
"""
    changed, gone = bare_site.python("-c", source).stdout.splitlines()
    assert f"{name}(" in changed and "now takes (other)" in changed and f"{name}, which is gone" in gone
