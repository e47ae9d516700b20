import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.servers import require

ROOT = Path(__file__).parents[2]


def sh(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_an_installed_copy_runs_the_demo_beside_an_applications_own_modules(bare_site, tmp_path_factory, way):
    scratch = tmp_path_factory.mktemp("install")
    source = scratch / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    if way == "wheel":
        sh(sys.executable, "-m", "build", "--outdir", scratch, source)  # The wheel is built from the sdist.
        (source,) = scratch.glob("*.whl")
    if way == "git":
        sh(
            "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t",
            shell=True,
            cwd=source,
        )
        source = f"git+file://{source}"
    venv.create(scratch / "venv")
    python = scratch / "venv/bin/python"
    sh(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)
    # Borrows this environment's dependencies, though not its editable install of hibernate.
    (packages,) = scratch.glob("venv/lib/*/site-packages")
    assert sorted(path.name.partition("-")[0] for path in packages.iterdir()) == [
        "hibernate",
        "hibernate_agents",
    ]
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    for name in ("workers", "scheduler", "redact"):
        (bare_site.folder / f"{name}.py").write_text("OWNER = 'the application'")
    assert json.loads(sh(scratch / "venv/bin/hibernate", "demo", "--json"))["refunds"] == 1
    both = "import hibernate.workers, workers; print(workers.OWNER, hibernate.workers.__file__)"
    assert sh(python, "-c", both).startswith(f"the application {packages}")
    assert sh(python, "-B", "-m", "hibernate", "keygen", cwd=ROOT)  # There, the checkout hides the copy.
    assert {path.name for path in packages.glob("*.dist-info/licenses/**/LICENSE*")} == {
        "LICENSE",
        "LICENSES.txt",
    }


def test_the_readme_example_runs(bare_site):
    require("redis-server")
    agent, client = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    example = (ROOT / "examples/refunds.py").read_text()
    assert agent.split() == example.split()
    (bare_site.folder / "app.py").write_text(example)
    bare_site.worker()
    assert bare_site.python("-c", client).stdout == "refunded 4900 cents on INV-1042\n"


def test_the_compose_file_is_valid_private_and_holds_no_secret(bare_site, monkeypatch):
    command = [
        require("docker-compose"),
        "-f",
        ROOT / "docker-compose.yml",
        "--env-file",
        "/dev/null",
        "config",
    ]
    secrets = ["REDIS_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    secrets += ["HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"]
    for missing in secrets:
        for name in secrets:
            monkeypatch.setenv(name, "" if name == missing else "given")
        assert missing in subprocess.run(command, capture_output=True, text=True).stderr
    monkeypatch.setenv(missing, "given")
    services = json.loads(sh(*command, "--format", "json"))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert "--appendonly yes --maxmemory-policy noeviction" in " ".join(services["redis"]["command"])
    assert not {"ports", "container_name"} & services["worker"].keys(), "either would stop it from scaling"
