"""Create, read and revoke the tokens for the console and the HTTP API.

The store and Redis each have every revocation, and a reader gives each of them what only the other has. So
neither an empty Redis nor an old copy of either one brings a token back.
"""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Callable, Collection, Sequence

from hibernate.api.boundaries import check_name
from hibernate.errors import BadArgument, Conflict, RedisUnavailable, StoreUnavailable
from hibernate.keys.keyring import Keys, read_from_vault
from hibernate.model.tokens import Role, Token, Tokens
from hibernate.storage.backend import Backend
from hibernate.store.objects.interface import Store
from hibernate.store.redis.cache import Cache

TOKENS = "tokens"
_PREFIX = "hib_"  # So that a scanner for secrets can recognise one.
_MOST_TOKENS = 1000


def hash_of(token: str) -> str:
    """Return a token's hash. A token is 256 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()


def has_expired(token: Token) -> bool:
    return token.expires_at_ms is not None and token.expires_at_ms <= time.time() * 1000


def create_token(
    backend: Backend, name: str, role: Role, agents: Sequence[str], seconds: float | None
) -> str:
    """Store a new token's hash, and return the token. It expires after `seconds`, if those are given."""
    if role == "send" and not agents:
        raise BadArgument("A `send` token reads real values, so it must be limited. Add --agent NAME.")
    secret, now_ms = _PREFIX + secrets.token_urlsafe(32), time.time_ns() // 10**6
    token = Token(
        name=check_name(name, "A token's name"),
        role=role,
        agents=sorted({check_name(agent, "An agent's name") for agent in agents}),
        created_at_ms=now_ms,
        expires_at_ms=None if seconds is None else now_ms + round(seconds * 1000),
    )

    def add(document: Tokens) -> None:
        others = {hash: one for hash, one in document.tokens.items() if hash != hash_of(secret)}
        if any(one.name == name and not has_expired(one) for one in others.values()):
            raise Conflict(f"There is a token named {name!r:.80} already. Revoke it, or use another name.")
        if len(others) >= _MOST_TOKENS:
            raise BadArgument(f"There are {_MOST_TOKENS:,} tokens already. Revoke one first.")
        document.tokens = {hash: one for hash, one in others.items() if one.name != name}
        document.tokens[hash_of(secret)] = token

    read_tokens(backend)  # A revoked token that an old copy has brought back must not keep its name.
    _change(backend.store, backend.keys, add)
    return secret


def revoke_token(store: Store, keys: Keys, cache: Cache | None, name: str) -> None:
    """Revoke the token with this name. If Redis is down, the next reader tells it."""
    hashes = [hash for hash, one in _read(store, keys)[0].tokens.items() if one.name == name]
    if not hashes:
        raise BadArgument(f"No token has the name {name!r:.80}. `hibernate token ls` shows them.")
    with contextlib.suppress(RedisUnavailable):
        if cache:
            cache.revocations.add_tokens(hashes)
    _revoke_in_store(store, keys, hashes)


def read_tokens(backend: Backend) -> dict[str, Token]:
    """Return the tokens that have not been revoked, by their hashes. Without Redis, the store decides."""
    document, _ = _read(backend.store, backend.keys)
    in_store, in_redis = set(document.revoked), set[str]()
    with contextlib.suppress(RedisUnavailable):
        in_redis = backend.cache.revocations.tokens()
        if in_store - in_redis:
            backend.cache.revocations.add_tokens(in_store - in_redis)
    if in_redis - in_store:
        with contextlib.suppress(StoreUnavailable):  # The next reader tries again.
            _revoke_in_store(backend.store, backend.keys, in_redis)
    return {hash: token for hash, token in document.tokens.items() if hash not in in_redis}


def reseal_tokens(store: Store, keys: Keys) -> None:
    """Seal the tokens under the newest vault key.

    This writes even if there are none, so that a racing change under an old key fails and is made again.
    """
    _change(store, keys, lambda document: None)


def _revoke_in_store(store: Store, keys: Keys, hashes: Collection[str]) -> None:
    def revoke(document: Tokens) -> None:
        document.tokens = {hash: one for hash, one in document.tokens.items() if hash not in hashes}
        document.revoked = sorted({*document.revoked, *hashes})

    _change(store, keys, revoke)


def _read(store: Store, keys: Keys) -> tuple[Tokens, str | None]:
    stored = read_from_vault(store, keys, TOKENS, TOKENS)
    return (Tokens.from_bytes(stored.data), stored.etag) if stored else (Tokens(), None)


def _change(store: Store, keys: Keys, change: Callable[[Tokens], None]) -> None:
    while True:
        document, etag = _read(store, keys)
        change(document)
        if store.put(TOKENS, keys.vault.seal(document.to_bytes(), TOKENS), replacing=etag):
            return
