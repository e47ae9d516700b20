"""Say which `Host` and `Origin` headers are the console's own."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from hibernate.errors import BadArgument

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EVERY_ADDRESS = ("0.0.0.0", "::")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    """Where the console listens, and the URL at which browsers reach it through a proxy, if they do."""

    host: str = "127.0.0.1"
    port: int = 8321
    public_url: str | None = None

    def __post_init__(self) -> None:
        if self.public_url is not None and not _parse(self.public_url.removesuffix("/")):
            raise BadArgument(
                "--public-url takes a URL with no path, as in https://agents.example.com, "
                f"not {self.public_url!r:.80}."
            )

    @property
    def url(self) -> str:
        host = "127.0.0.1" if self.host in _EVERY_ADDRESS else self.host
        own = f"http://{f'[{host}]' if ':' in host else host}:{self.port}"
        return (self.public_url or own).removesuffix("/")

    @property
    def is_https(self) -> bool:
        return self.url.lower().startswith("https:")

    def has_host(self, header: str) -> bool:
        """Tell whether a `Host` is ours. Its port is not compared, since a tunnel or a proxy changes that."""
        given, own = _parse(f"http://{header}"), (urlsplit(self.url).hostname, self.host.lower(), *_LOOPBACK)
        return given is not None and given[1] in own and given[1] not in _EVERY_ADDRESS

    def has_origin(self, origin: str, host: str) -> bool:
        given = _parse(origin)
        return given is not None and given in (_parse(self.url), _parse(f"http://{host}"))


def _parse(origin: str) -> tuple[str, str, int] | None:
    """Return the scheme, host and port of a URL that has nothing else, or else None."""
    try:
        parts = urlsplit(origin)
        is_bare = not (parts.path or parts.query or parts.fragment or "@" in parts.netloc)
        if is_bare and parts.hostname and parts.scheme in _DEFAULT_PORTS:
            return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except ValueError:
        pass
    return None
