import re
import signal
import sys
import time
from pathlib import Path

import pytest

from hibernate.testing.harness.polling import eventually
from support.servers import require

DOCS = Path(__file__).parents[3] / "docs/how-to/run-a-soak-test.md"


def test_a_short_soak_of_the_default_load_passes_and_leaves_the_users_installation_alone(
    bare_site, soak, monkeypatch
):
    require("minio")
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(bare_site.folder / "production"))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", f"unix://{bare_site.folder}/production.socket")
    verdict = soak("--days", "6", "--agents", "24", "--seed", "3")
    assert verdict["violations"] == []
    assert (verdict["store"], verdict["outcomes"], verdict["deployed"]) == ("minio", {"completed": 24}, True)
    assert verdict["kills"] >= 5
    assert set(verdict["faults"]) == {
        *("kill", "freeze", "duplicate", "replies_lost", "store_down", "store_slow"),
        *("redis_killed", "redis_emptied", "redis_rolled_back"),
    }
    left = [str(path.relative_to(bare_site.folder)) for path in bare_site.folder.rglob("*")]
    assert sorted(left) == [".hibernate", ".hibernate/soaks", "soak-report.html"]
    page = Path(verdict["report"]).read_text()
    assert page.count("<svg") == 7
    assert not re.search(r"<script|\b(src|href)=|url\(|@import", page)


def test_the_scenario_in_the_manual_passes_and_its_mock_stands_in_for_the_provider(bare_site, soak):
    for name, source in re.findall(r"```python\n# (\w+)\.py\n(.*?)```", DOCS.read_text(), re.DOTALL):
        (bare_site.folder / f"{name}.py").write_text(source)
    (options,) = re.findall(r"^hibernate soak (--scenario .*)$", DOCS.read_text(), re.MULTILINE)
    verdict = soak(*options.split(), "--agents", "10", "--store", "folder")
    assert (verdict["violations"], verdict["outcomes"]) == ([], {"completed": 10})
    assert verdict["effects"]
    assert verdict["kills"]


def test_a_real_time_soak_is_stopped_killed_and_resumed(bare_site, soak):
    options = "--real-time", "--days", str(40 / 86400), "--agents", "8", "--store", "folder"

    def acknowledged():
        return sum(
            len(log.read_text().splitlines())
            for log in bare_site.folder.glob("**/faults/evidence/sent.jsonl")
        )

    def stop_after_progress(how):
        before = acknowledged()
        process = bare_site.spawn(sys.executable, "-B", "-m", "hibernate", "soak", *options)
        eventually(lambda: acknowledged() >= before + 2, 200)
        second = bare_site.cli("soak", *options) if how == signal.SIGTERM else None
        process.send_signal(how)
        return process.wait(timeout=30), second

    began = time.monotonic()
    assert stop_after_progress(signal.SIGKILL)[0] == -signal.SIGKILL
    code, second = stop_after_progress(signal.SIGTERM)
    assert (code, second.returncode) == (130, 1)
    assert "running already" in second.stderr
    assert "The same command resumes it" in bare_site.output
    verdict = soak(*options)
    assert (verdict["violations"], verdict["outcomes"]) == ([], {"completed": 8})
    assert "No faults" not in bare_site.output.partition("Resuming")[2]
    assert time.monotonic() - began > verdict["seconds"] > 30


def test_a_soak_is_not_resumed_with_a_scenario_that_plans_other_steps(bare_site, soak):
    source = """
    @hibernate.agent
    async def echo(value): ...

    def script(case):
        case.wait(%s)
        case.start(echo, %s)
    """
    options = "--scenario", "app:script", "--days", "0.01", "--agents", "1", "--store", "folder"
    bare_site.write(source % (0, "open(os.devnull)"))
    assert "cannot be saved" in bare_site.cli("soak", *options).stderr
    bare_site.write(source % (60, 1))
    assert "plans other steps" in bare_site.cli("soak", *options).stderr
    assert soak(*options, "--restart")["outcomes"] == {"completed": 1}


def test_what_a_scenario_prints_stays_out_of_the_json_and_is_searched(bare_site, soak, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    bare_site.write("""
    print("Imported.")

    @hibernate.agent
    async def greeter(email):
        print("Hello,", email)

    def script(case):
        print("Planning.")
        case.start(greeter, case.email)
        case.check_signals(lambda result: print("Checking.") or [])
    """)
    verdict = soak("--scenario", "app:script", "--days", "0.01", "--agents", "1", "--store", "folder")
    assert [(one["check"], one["run"]) for one in verdict["violations"]] == [
        ("personal_data", "faults"),
        ("personal_data", "reference"),
    ]


def test_markup_and_escapes_in_an_id_or_a_result_stay_text(bare_site, soak):
    bare_site.write("""
    @hibernate.agent
    async def changeable():
        return f"<img src=x>\\x1b[31m{time.time()}"

    def script(case):
        case.start(changeable, id="<script>\\x1b[2J[bold]")
    """)
    done = bare_site.cli(
        "soak", "--scenario", "app:script", "--days", "0.1", "--agents", "1", "--store", "folder"
    )
    assert done.returncode == 1
    assert "results, <script>\\x1b[2J[bold]: It ended with" in done.stdout
    assert "\x1b" not in done.stdout
    page = (bare_site.folder / "soak-report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img", page)


BAD_SCENARIOS = """
from hibernate.testing import Scenario

number = 3

@hibernate.agent
async def needy(customer): ...

def idle(case): ...
def eager(case): case.signal("go")
def twins(case): case.start(needy, 1, id="same")
def misspelt(case): case.start("neddy")
def careless(case): 1 / 0
def quits(case): raise SystemExit(0)
def stingy(case): case.start("needy")
def unseeing(case): case.check_signals("seen")
unscripted = Scenario([needy])
incomplete = Scenario([twins], modules=["broken"])
mocked = Scenario([twins], mocks={"nothing": print})
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scenario app", "takes MODULE:NAME"),
        ("--scenario nowhere:x", "There is no module 'nowhere'"),
        ("--scenario /srv/app.py:x", "Run this in its folder"),
        ("--scenario broken:x", "'broken' cannot be imported: NameError"),
        ("--scenario app:missing", "finds no 'missing' in 'app'"),
        ("--scenario app:number", "is neither"),
        ("--scenario app:needy", "needs arguments"),
        ("--scenario app:idle", "starts no agent"),
        ("--scenario app:eager", "Call case.start() before case.signal()"),
        ("--scenario app:twins", "200 cases have the id 'same'"),
        ("--scenario app:misspelt", "the agents are: "),
        ("--scenario app:careless", "raised ZeroDivisionError"),
        ("--scenario app:quits", "raised SystemExit"),
        ("--scenario app:stingy", "wrong arguments: missing a required argument: 'customer'"),
        ("--scenario app:unseeing", "takes a function"),
        ("--scenario app:unscripted", "is an agent, not a script"),
        ("--scenario app:incomplete", "'broken', which cannot be imported: NameError"),
        ("--scenario app:mocked", "no tool called 'nothing'"),
        ("--report nowhere/report.html", "The report cannot be written"),
        ("--report app.py/report.html", "Not a directory"),
        ("--folder app.py", "Name another with --folder"),
        ("--days 0", "--days"),
        ("--days nan", "--days"),
        ("--agents 10001", "--agents"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(bare_site, options, message):
    require("redis-server")
    bare_site.write(BAD_SCENARIOS)
    bare_site.write("oops", "broken")
    done = bare_site.cli("soak", *options.split())
    assert done.returncode in (1, 2)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(path.name for path in bare_site.folder.iterdir()) == ["app.py", "broken.py"]


def test_with_no_redis_it_says_how_to_get_one(bare_site, no_redis_on_path):
    assert "apt install redis-server" in bare_site.cli("soak").stderr


def test_an_effect_is_refused_until_it_is_mocked_or_named_as_real(bare_site, soak):
    source = """
    from hibernate.testing import Scenario

    @hibernate.tool
    def refund():
        log("refunded")

    @hibernate.tool
    def never_called(): ...

    @hibernate.tool(effect="read")
    def decide():
        refund.call_sync()

    @hibernate.agent
    async def dispute():
        await decide()

    scenario = Scenario([lambda case: case.start(dispute)], real=%s)
    """
    options = "--scenario", "app:scenario", "--days", "0.01", "--agents", "1", "--store", "folder"
    bare_site.write(source % "[]")
    done = bare_site.cli("soak", *options)
    assert (done.returncode, bare_site.ledger) == (1, [])
    assert "`refund` is an effect" in done.stderr and "real=['refund']" in done.stderr
    bare_site.write(source % "['refund']")
    assert soak(*options)["violations"] == [] and len(bare_site.ledger) >= 2
