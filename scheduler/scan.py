"""Visit every agent in the store, however often requests fail."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from hibernate import log
from hibernate.errors import StoreUnavailable
from hibernate.storage.stored_agent import agent_refs
from hibernate.store.objects.interface import Store

_THREADS, _BATCH = 8, 64
_PAUSE_SECONDS = 0.2


def for_each_agent(store: Store, visit: Callable[[str], None]) -> Iterator[None]:
    """Call `visit` with each agent's ref, in threads, and retry until every visit has succeeded.

    It yields several times a second, so that the caller can stop it.
    """
    failed: list[str] = []
    has_warned = False
    with ThreadPoolExecutor(_THREADS, thread_name_prefix="hibernate-scan") as threads:
        for batch in itertools.chain(_batches(store), _retry_batches(failed)):
            visits = {threads.submit(visit, ref): ref for ref in batch}
            while wait(visits, _PAUSE_SECONDS).not_done:
                yield
            for done, ref in visits.items():
                try:
                    done.result()
                except StoreUnavailable as error:
                    failed.append(ref)
                    if not has_warned:
                        has_warned = True
                        log.warning(
                            "scan_retried",
                            "%(problem)s Agent %(ref)s will be tried again.",
                            ref=ref,
                            error=error,
                        )
            yield


def _batches(store: Store) -> Iterator[list[str]]:
    """Yield the store's refs in batches, and resume the listing if it fails part of the way."""
    last = ""
    while True:
        try:
            refs = agent_refs(store, after=last)
            while batch := list(itertools.islice(refs, _BATCH)):
                last = batch[-1]
                yield batch
            return
        except StoreUnavailable:
            if not last:
                raise
            time.sleep(_PAUSE_SECONDS)
            yield []


def _retry_batches(failed: list[str]) -> Iterator[list[str]]:
    """Yield batches of the failed refs, to which the caller may add, until none is left."""
    while failed:
        time.sleep(_PAUSE_SECONDS)
        batch, failed[:] = failed[:_BATCH], failed[_BATCH:]
        yield batch
