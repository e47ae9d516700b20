import json
import signal

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

DIES_AFTER_WRITING = """
import os, signal
_write = write
def write(path, text):
    _write(path, text)
    with open("ledger", "a") as file:
        print(path.name, file=file)
    if path.name == "a.py" and not os.path.exists("died"):
        open("died", "x").close()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_staged_and_accepted_changes_survive_killed_workers(site, install, redis_server):
    with open(install("coding_agent"), "a") as app:
        app.write(DIES_AFTER_WRITING)
    (project := site.folder / "project").mkdir()
    for name in "abcd":
        (project / f"{name}.py").write_bytes(b"total = total_cost\r\n# caf\xe9\r\n")
    (project / "other.py").write_text("subtotal = 1\n")

    def progress():
        return json.loads(site.cli("inspect", "one", "--json").stdout)["plans"][0]

    worker, case = site.worker(), site.client.start("rename", str(project), "total", "amount", id="one")
    reaches(case, "hibernated")
    for review in ({"number": 1, "ok": True, "by": "maria"}, {"number": 99, "ok": True}, "nonsense"):
        case.signal("review", review)
    case.signal("review", {"number": 2, "ok": False, "reason": "It is generated"})
    eventually(lambda: progress()["pending"] == ["c.py", "d.py"])
    stop(worker)
    assert worker.returncode == -signal.SIGKILL
    redis_server.client.flushall()
    assert progress()["proposals"] == {"accepted": 1, "rejected": 1, "pending": 2}
    assert (project / "a.py").read_bytes().startswith(b"total")
    assert b"+amount = total_cost" in (project / ".reviews" / "3.diff").read_bytes()

    (project / "d.py").write_text("print(total)\n")
    for number in (3, 4):
        case.signal("review", {"number": number, "ok": True})
    site.crash()
    site.worker()
    eventually(lambda: "5.diff" in site.ledger)
    reaches(case, "hibernated")
    assert "3 of 4 tasks done" in site.cli("inspect", "one").stdout
    case.signal("review", {"number": 5, "ok": True})

    assert case.result(timeout=60) == ["a.py", "c.py", "d.py"]
    assert [name for name in site.ledger if name.endswith(".diff")] == [f"{n}.diff" for n in range(1, 6)]
    assert [(project / f"{name}.py").read_bytes() for name in "abcd"] == [
        b"amount = total_cost\r\n# caf\xe9\r\n",
        b"total = total_cost\r\n# caf\xe9\r\n",
        b"amount = total_cost\r\n# caf\xe9\r\n",
        b"print(amount)\n",
    ]
