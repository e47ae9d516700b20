"""Give a worker's figures, and the fleet's, in Prometheus's format. See docs/reference/telemetry.md."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from hibernate.errors import RedisUnavailable
from hibernate.model.manifest import State
from hibernate.storage.backend import Backend, Load
from hibernate.store.redis.index import IndexIsShort

CONTENT_TYPE = CONTENT_TYPE_LATEST


def exposition(backend: Backend | None, loads: Sequence[Load]) -> bytes:
    """Return the text of /metrics. `loads` has one item for each process that has started."""

    class Figures(Collector):
        def collect(self) -> Iterator[Metric]:
            yield from _of_worker(loads)
            fleet = list[Metric]()
            with contextlib.suppress(RedisUnavailable):
                fleet = list(_of_fleet(backend)) if backend else []
            yield GaugeMetricFamily("hibernate_redis_up", "Whether Redis answers.", bool(fleet))
            yield from fleet

    registry = CollectorRegistry()
    registry.register(Figures())
    return generate_latest(registry)


def _of_worker(loads: Sequence[Load]) -> Iterator[Metric]:
    lag = max((load.store_lag_seconds for load in loads), default=0)
    for name, meaning, value in (
        ("worker_processes", "This worker's running processes.", len(loads)),
        ("worker_agents_in_memory", "The agents that it holds.", sum(load.in_memory for load in loads)),
        ("worker_agents_running", "Those of them that have a place.", sum(load.running for load in loads)),
        ("store_lag_seconds", "The age of its oldest change that the store lacks.", lag),
    ):
        yield GaugeMetricFamily(f"hibernate_{name}", meaning, value)
    wakes = sum(load.wakes for load in loads)
    yield CounterMetricFamily("hibernate_worker_wakes", "The wakes that its processes have begun.", wakes)


def _of_fleet(backend: Backend) -> Iterator[Metric]:
    cache, now_ms = backend.cache, backend.cache.now_ms()
    with contextlib.suppress(IndexIsShort):
        counts = cache.index.counts(cache.identity())
        agents = GaugeMetricFamily("hibernate_agents", "The whole fleet's agents.", labels=["state"])
        for state in get_args(State):
            agents.add_metric([state], sum(count.agents for count in counts if count.state == state))
        yield agents
    depth = GaugeMetricFamily("hibernate_queue_depth", "The jobs on a queue.", labels=["queue"])
    wait = GaugeMetricFamily("hibernate_queue_wait_seconds", "The age of its oldest job.", labels=["queue"])
    for queue in cache.gauges.queues({backend.settings.queue}):
        depth.add_metric([queue.name], queue.jobs)
        wait.add_metric([queue.name], max(now_ms - (queue.oldest_at_ms or now_ms), 0) / 1000)
    yield from (depth, wait)
    timers = cache.gauges.timers(now_ms)
    yield GaugeMetricFamily("hibernate_timers", "The timers that are set.", timers.waiting)
    yield GaugeMetricFamily("hibernate_timers_overdue", "Those that are over a second late.", timers.overdue)
