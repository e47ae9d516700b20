"""`hibernate doctor`: run every check of the installation, even after one has failed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

import typer

from hibernate.cli.output import Json, print_json, say
from hibernate.control.preflight import (
    Check,
    check_redis,
    check_redis_permissions,
    check_store,
    check_store_history,
)
from hibernate.errors import HibernateError
from hibernate.keys.installation import key_fingerprint
from hibernate.keys.keyring import check_keys
from hibernate.keys.user_keys import UserKeys
from hibernate.settings import Settings, load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import cache_namespace, has_redis_server, open_cache, open_pairing, open_redis
from hibernate.storage.pairing import Pairing
from hibernate.store.objects.url import open_store
from hibernate.store.redis.embedded import HOW_TO_INSTALL
from hibernate.store.redis.pairing import PairingKeys
from hibernate.store.redis.scripts import Scripts

commands = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@commands.command()
def doctor(as_json: Json = False) -> None:
    """Check Redis, the store and the keys. A worker refuses to start where a check fails."""
    settings = load_settings()
    parts: dict[str, Callable[[Settings], Iterable[Check]]] = {
        "Redis": _check_redis,
        "Store": _check_store,
        "Keys": _check_keys,
        "Store and Redis": _check_pairing,
        "Redaction": _check_redaction,
    }
    checks: list[Check] = []
    for name, part in parts.items():
        if part is _check_pairing and any(check.status == "failed" for check in checks):
            continue  # It needs Redis, the store and the keys, so it would only repeat the failure.
        try:
            checks += part(settings)
        except HibernateError as error:
            checks.append(Check(name, "failed", str(error)))
    passed = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"ok": passed, "checks": [check._asdict() for check in checks]})
    else:
        for check in checks:
            say((f"{check.status:8}", _STYLES[check.status]), (f"{check.name:19}", "bold"), check.detail)
    raise typer.Exit(0 if passed else 1)


def _check_redis(settings: Settings) -> Iterator[Check]:
    if has_redis_server(settings):
        with ExitStack() as lifetime:
            redis = open_redis(settings, lifetime)[0]
            yield from check_redis(redis)
            yield check_redis_permissions(Scripts(redis, _namespace(settings)), settings.queue)
    else:
        yield Check(
            "Redis", "warning", f"There is no server, so only run() and the demo work: {HOW_TO_INSTALL}."
        )


def _namespace(settings: Settings) -> str:
    """Return the store's namespace in Redis if it has one yet, since an ACL may allow no other."""
    with suppress(HibernateError):  # The checks of the store and the keys report it.
        if keys := check_keys(settings, open_store(settings.store_url)):
            return cache_namespace(keys)
    return "new"


def _check_store(settings: Settings) -> Iterator[Check]:
    store = open_store(settings.store_url)
    yield check_store(store, racers=6, rounds=8)
    yield check_store_history(store)


def _check_keys(settings: Settings) -> Iterator[Check]:
    keys = check_keys(settings, open_store(settings.store_url))
    if keys and (keys.installation.rotating or UserKeys(settings).file_has_old_keys):
        yield Check("Keys", "warning", "A rotation has not finished. Run `hibernate rotate-keys`.")
    else:
        yield Check("Keys", "ok", "Both are this store's." if keys else "The store is new, so it takes any.")


def _check_pairing(settings: Settings) -> Iterator[Check]:
    store, is_paired = open_store(settings.store_url), False
    with ExitStack() as lifetime:
        redis, url = open_redis(settings, lifetime)
        if keys := check_keys(settings, store):
            is_paired = open_pairing(
                settings, store, keys, open_cache(redis, keys), in_process=not url
            ).diagnose()
        else:
            user_keys = UserKeys(settings)
            names = [] if user_keys.in_file else list(map(key_fingerprint, user_keys.read().store))
            unbound = PairingKeys(Scripts(redis, "new"))
            Pairing(settings, store, unbound, names, in_process=not url).refuse_second_store()
    yield Check(
        "Store and Redis", "ok", "They belong together." if is_paired else "Nothing else is using either."
    )


def _check_redaction(settings: Settings) -> Iterator[Check]:
    dropped = ", ".join(sorted(policy().dropped)) or "nothing"
    yield Check("Redaction", "ok", f"{settings.redact_rules or 'The built-in rules'}; {dropped} is dropped.")
