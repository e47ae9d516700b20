"""Stock RQ workers, the job for applications, and named queues."""

import calendar
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import pytest
import rq
from packaging.version import Version
from rq.serializers import JSONSerializer
from rq.utils import utcformat

import hibernate
from hibernate.store.redis import lua
from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

APP = """
@hibernate.agent
async def sleeper(seconds=3600):
    await hibernate.sleep(seconds)
    return await hibernate.receive("go")

@hibernate.agent
async def sender():
    return await (await hibernate.spawn(whose, queue="gpu")).result(), os.getpid()

@hibernate.agent
async def whose():
    return os.getpid()
"""


@pytest.fixture
def site(site):
    site.write(APP)
    return site


def stock_worker(site, redis_server, *options):
    return site.spawn(sys.executable, "-m", "rq.cli", "worker", "--url", redis_server.url, *options)


@pytest.mark.parametrize("runner", ["hibernate worker", "the application's own"])
def test_an_applications_job_wakes_an_agent(site, redis_server, runner):
    site.worker()
    if runner == "hibernate worker":
        queue = rq.Queue("hibernate", connection=redis_server.client, serializer=JSONSerializer)
    else:
        queue = rq.Queue("default", connection=redis_server.client)
        stock_worker(site, redis_server)
    case = site.client.start("sleeper", id="ines@example.com")
    reaches(case, "hibernated")
    first = queue.enqueue("hibernate.workers.wake", case.ref)
    second = queue.enqueue(hibernate.workers.wake, case.ref, signal="go", depends_on=first)
    assert case.result(timeout=60) is None
    eventually(lambda: first.is_finished and second.is_finished)
    assert "ines" not in site.output
    for argument, error in [(case.ref, "AgentFinished"), ("0" * 32, "AgentNotFound"), ("crm:1", "`ref`")]:
        job = queue.enqueue("hibernate.workers.wake", argument)
        assert error in eventually(job.latest_result).exc_string


def test_an_applications_job_waits_out_a_full_redis(site, own_redis):
    worker, case = site.worker(), site.client.start("sleeper")
    reaches(case, "hibernated")
    worker.send_signal(signal.SIGSTOP)
    time.sleep(1.1)  # Its wait for a job has ended.
    queue = rq.Queue("hibernate", connection=own_redis.client, serializer=JSONSerializer)
    jobs = [queue.enqueue("hibernate.workers.wake", case.ref) for _ in range(3)]
    own_redis.client.config_set("maxmemory", 1)
    worker.send_signal(signal.SIGCONT)
    time.sleep(1.5)
    own_redis.client.config_set("maxmemory", 0)
    eventually(lambda: all(job.is_finished for job in jobs) and case.status().waiting_for == ["go"])


def test_a_stock_worker_says_why_it_cannot_import_an_agent(site, redis_server):
    assert (
        site.python("-c", "import app, hibernate; hibernate.Client().start(app.whose, id='x')").stderr == ""
    )
    site.write("raise KeyError('API_KEY')")
    stock_worker(site, redis_server, "-S", "rq.serializers.JSONSerializer", "hibernate")
    assert "API_KEY" in eventually(lambda: site.client.get("x").status().reason)


def test_a_worker_runs_no_callback_of_a_job(site, redis_server):
    site.worker()
    case = site.client.start("sleeper")
    queue = rq.Queue("hibernate", connection=redis_server.client, serializer=JSONSerializer)
    job = queue.enqueue("hibernate.workers.wake", case.ref, on_success=rq.Callback("app.log"))
    eventually(lambda: job.is_failed)
    assert "no callbacks" in site.output


def test_stock_workers_and_a_scheduler_make_a_fleet_that_exits_promptly(site, redis_server, monkeypatch):
    fleet = [site.spawn(sys.executable, "-m", "hibernate", "scheduler")]
    monkeypatch.setenv("PYTHONPATH", str(site.folder))
    fleet.append(
        stock_worker(
            site, redis_server, "-S", "rq.serializers.JSONSerializer", "-c", "app", "hibernate", "gpu"
        )
    )
    case = site.client.start("sleeper", 1)
    case.signal("go", "rang")
    assert case.result(timeout=60) == "rang"
    assert site.client.start("sender").result(timeout=60)
    eventually(lambda: not redis_server.client.keys("rq:job:*"))
    for process in fleet:
        process.terminate()
    assert [process.wait(timeout=20) for process in fleet] == [0, 0]


def test_a_worker_serves_only_its_queues(site):
    plain, case = site.worker(), site.client.start("whose", queue="gpu")
    time.sleep(0.3)
    assert case.status().state == "ready"
    special = site.worker("--queue", "big", "--queue", "gpu")
    assert case.result(timeout=60) == special.pid
    assert site.client.start("whose", queue="big").result(timeout=60) == special.pid
    assert site.client.start("sender").result(timeout=60) == (special.pid, plain.pid)
    with pytest.raises(hibernate.BadArgument, match="queue's name"):
        site.client.start("whose", queue="a:b\n")


def test_our_job_is_like_one_of_rqs_own(site, redis_server):
    client = redis_server.client
    queue = rq.Queue("hibernate", connection=client, serializer=JSONSerializer)
    case = site.client.start("whose")
    queue.enqueue("hibernate.workers.attend", case.ref, job_timeout=-1, result_ttl=0, failure_ttl=3600)
    ours, theirs = queue.jobs
    filled = [{name for name, value in client.hgetall(job.key).items() if value} for job in (ours, theirs)]
    assert filled[0] == filled[1]
    for name in ("func_name", "args", "kwargs", "origin", "timeout", "result_ttl", "failure_ttl"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.created_at == ours.enqueued_at <= theirs.created_at
    info = site.python("-m", "rq.cli", "info", "--url", redis_server.url, "--raw")
    assert info.stdout.startswith("queue hibernate 2"), info.stderr


def test_a_jobs_time_is_written_as_rq_writes_it(redis_server):
    source = files(lua).joinpath("waking.lua").read_text()
    script = f"""local time\n{source}
        local written = {{}}
        for index = 1, #ARGV, 2 do
          time = {{ ARGV[index], ARGV[index + 1] }}
          written[#written + 1] = rq_timestamp()
        end
        return written"""
    # Steps of under a day reach each date around a leap day, in years with and without one.
    moments = [
        datetime(year, 1, 1, tzinfo=UTC) + step * timedelta(seconds=86_000, microseconds=1999)
        for year in (1970, 1999, 2027, 2099, 2399)
        for step in range(800)
    ]
    arguments = [part for one in moments for part in (calendar.timegm(one.timetuple()), one.microsecond)]
    assert redis_server.client.eval(script, 0, *arguments) == [utcformat(one).encode() for one in moments]


@pytest.mark.skipif(Version(rq.VERSION) < Version("3.1"), reason="RQ_KEY_PREFIX came with RQ 3.1")
def test_rqs_key_prefix_is_honoured(site, redis_server, monkeypatch):
    monkeypatch.setenv("RQ_KEY_PREFIX", "{shop}:rq")
    site.worker()
    assert site.python("-c", "import hibernate; hibernate.Client().start('whose').result(30)").stderr == ""
    assert redis_server.client.keys("rq:*") == []


def test_run_leaves_no_job_behind(site, redis_server):
    @hibernate.agent
    async def local():
        return await hibernate.receive("go")

    site.client.start(local, id="x").signal("go", 1)
    assert hibernate.run(local, id="x") == 1
    assert redis_server.client.keys("rq:job:*") == redis_server.client.keys("rq:queue:*") == []


FAULTY = """
from hibernate.errors import StoreUnavailable
from hibernate.workers import application_jobs

deliver = application_jobs.deliver

def faulty(*arguments, **options):
    if first_time("down"):
        raise StoreUnavailable("The store is down.")
    deliver(*arguments, **options)
    if first_time("lost reply"):
        raise StoreUnavailable("The store's reply was lost.")
    die_once()

application_jobs.deliver = faulty
"""


def test_a_job_outlasts_an_outage_and_a_kill_and_signals_once(site, redis_server):
    site.write(APP + FAULTY)
    case = site.client.start("sleeper")
    queue = rq.Queue("hibernate", connection=redis_server.client, serializer=JSONSerializer)
    for count in (1, 2):  # An id that is used again is another job.
        job = queue.enqueue("hibernate.workers.wake", case.ref, signal="go", job_id="weekly")
        if count == 1:
            site.crash()
            site.worker()
        eventually(lambda job=job: job.is_finished)
        assert case._stored.inbox.count(0) == count


@pytest.mark.parametrize("options", [[], ["--queue", "hibernate", "--queue", "other"]])
def test_a_job_outlasts_a_worker_that_never_saw_it(site, redis_server, options):
    worker, case = site.worker(*options), site.client.start("sleeper")
    reaches(case, "hibernated")
    queue = rq.Queue("hibernate", connection=redis_server.client, serializer=JSONSerializer)
    while True:  # Until Redis hands the job to the frozen worker's open request.
        worker.send_signal(signal.SIGSTOP)
        job = queue.enqueue("hibernate.workers.wake", case.ref, signal="other")
        if not queue.count:
            break
        worker.send_signal(signal.SIGCONT)
        eventually(lambda job=job: job.is_finished)
    stop(worker)
    site.worker(*options)
    eventually(lambda: job.is_finished)
