import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

import pytest

from hibernate.control.preflight import check_store
from hibernate.store.objects.url import open_store
from hibernate.testing.harness.polling import eventually
from hibernate.testing.harness.servers import free_port
from hibernate.testing.harness.workers import process_group
from support.servers import require

ROOT = Path(__file__).parents[2]
SECRETS = ["REDIS_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
SECRETS += ["HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"]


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


def compose_config():
    return [require("docker-compose"), "-f", ROOT / "docker-compose.yml", "--env-file", "/dev/null", "config"]


def test_the_compose_file_is_valid_private_and_holds_no_secret(bare_site, monkeypatch):
    command = compose_config()
    for missing in SECRETS:
        for name in SECRETS:
            monkeypatch.setenv(name, "" if name == missing else "given")
        assert missing in subprocess.run(command, capture_output=True, text=True).stderr
    monkeypatch.setenv(missing, "given")
    services = json.loads(sh(*command, "--format", "json"))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert "--appendonly yes --maxmemory-policy noeviction" in " ".join(services["redis"]["command"])
    assert not {"ports", "container_name"} & services["worker"].keys(), "either would stop it from scaling"


def test_the_compose_files_store_is_safe_and_keeps_no_erased_bytes(bare_site, monkeypatch):
    """It runs the service's own command and settings, on loopback."""
    require("minio")
    for name in SECRETS:
        monkeypatch.setenv(name, "given for a test")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    service = json.loads(sh(*compose_config(), "--format", "json"))["services"]["s3"]
    assert service["environment"]["MINIO_FS_OSYNC"] == "on"
    address, folder = f"127.0.0.1:{free_port()}", bare_site.folder / "minio"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    folder.mkdir()
    variables = service["environment"] | {
        "MINIO_ADDRESS": address,
        "PATH": os.environ["PATH"],
        "HOME": folder,
    }
    command = [part.replace("$$", "$") for part in service["command"]]
    health = service["healthcheck"]["test"][-1].replace("127.0.0.1:8333", address)
    mark = b"what was erased"

    def is_on_disk():
        return any(path.is_file() and mark in path.read_bytes() for path in folder.rglob("*"))

    with contextlib.ExitStack() as lifetime:
        lifetime.callback(lambda: server.wait())
        group = lifetime.enter_context(process_group())
        server = subprocess.Popen(command, cwd=folder, env=variables, process_group=group)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        eventually(lambda: direct.open(health, timeout=10).close() or True, errors=[OSError])
        store = open_store("s3://hibernate/main")
        assert check_store(store, racers=3, rounds=2).status == "ok"
        etag = store.put("replaced", mark, replacing=None)
        store.put("small", mark, replacing=None)
        store.put("large", mark * 100_000, replacing=None)
        assert eventually(is_on_disk, errors=[OSError])
        store.put("replaced", b"other", replacing=etag)
        store.delete("small")
        store.delete("large")
        eventually(lambda: not is_on_disk(), errors=[OSError])
        assert store.get("replaced").data == b"other"
