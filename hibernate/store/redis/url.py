"""Parse HIBERNATE_REDIS_URL. Errors quote no part of it that could be a password or a piece of one."""

import difflib
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from hibernate.errors import BadSetting

Address = tuple[str, int]

ENCODING = "Percent-encode any of @ / ? # % & + in a password"

_URL = re.compile(r"(rediss?(?:\+sentinel)?|unix)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+(?:%\w+)?)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(\d{1,5}))?")
_FORMS = "redis://host:6379/0, rediss://..., unix:///path or redis+sentinel://host:26379,host:26379/service/0"


def _flag(text: str) -> bool:
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[text.lower()]


def _between(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    """Return a parser of numbers that raises `ValueError` for one outside these limits."""

    def read(text: str) -> float:
        if not least <= (number := kind(text)) <= most:
            raise ValueError
        return number

    return read


# Names are redis-py's. Left out are those that would break hibernate, such as decode_responses.
_OPTIONS: dict[str, Callable[[str], Any]] = {
    "db": _between(int, 0, 2**31),
    "username": str,
    "password": str,
    "client_name": str,
    "protocol": _between(int, 2, 3),
    "max_connections": _between(int, 1, 2**31),
    "health_check_interval": _between(int, 0, 86400),
    "retry_on_timeout": _flag,
    "socket_timeout": _between(float, 0.001, 86400),
    "socket_connect_timeout": _between(float, 0.001, 86400),
    "socket_keepalive": _flag,
    "ssl_ca_certs": str,
    "ssl_ca_path": str,
    "ssl_ca_data": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "ssl_cert_reqs": lambda text: {name: name for name in ("none", "optional", "required")}[text],
    "ssl_check_hostname": _flag,
    "ssl_ciphers": str,
    "ssl_min_version": lambda text: ssl.TLSVersion(int(text)),
    "sentinel_username": str,
    "sentinel_password": str,
    "sentinel_ssl": _flag,
}


@dataclass(frozen=True)
class RedisUrl:
    """A parsed Redis URL."""

    scheme: str
    addresses: list[Address]  # The server, or the sentinels. Empty for a Unix socket.
    service: str  # Empty without Sentinel.
    options: dict[str, Any] = field(repr=False)

    @property
    def has_tls(self) -> bool:
        return self.scheme.startswith("rediss")

    def server_options(self) -> dict[str, Any]:
        """Return redis-py's options for a connection to the server or the primary."""
        foreign = "sentinel_" if self.has_tls else ("sentinel_", "ssl_")
        options = {name: value for name, value in self.options.items() if not name.startswith(foreign)}
        if self.addresses and not self.service:
            options["host"], options["port"] = self.addresses[0]
        return options

    def sentinel_options(self) -> dict[str, Any]:
        """Return the options for a connection to a sentinel. They never include the primary's password."""
        options = {name: self.options.get(f"sentinel_{name}") for name in ("username", "password")}
        options["ssl"] = self.options.get("sentinel_ssl", self.has_tls)
        shared = ("protocol", "ssl_") if options["ssl"] else "protocol"
        return options | {name: value for name, value in self.options.items() if name.startswith(shared)}


def parse_url(url: str) -> RedisUrl:
    """Parse and check a URL, or raise `BadSetting`."""
    if not (match := _URL.fullmatch(url)):
        raise _bad(f"must look like {_FORMS}. {ENCODING}")
    scheme, login, hosts, path, query = match.groups("")
    # An unencoded / or ? ends the host early, and the rest of the password lands behind it.
    if "@" in (query if scheme == "unix" else path + query):
        raise _bad(f"has an @ after its host. {ENCODING}")
    options = _read_options(scheme, query)
    user, _, password = login.partition(":")
    options |= {name: unquote(text) for name, text in (("username", user), ("password", password)) if text}
    if scheme == "unix":
        if not path or "\0" in unquote(path):
            raise _bad("needs the path of a socket, as in unix:///run/redis.sock")
        return RedisUrl(scheme, [], "", options | {"path": unquote(path)})
    service, database = "", path.strip("/")
    if scheme.endswith("+sentinel"):
        service, _, database = database.partition("/")
        if not service:
            raise _bad(f"needs the name of a service, as in {scheme}://host:26379/mymaster")
    elif "," in hosts:
        raise _bad("has several hosts, which only redis+sentinel:// and rediss+sentinel:// take")
    if database:
        if not re.fullmatch("[0-9]{1,9}", database):
            raise _bad("has a database that is not a number, as /0 is")
        options.setdefault("db", int(database))
    addresses = [_read_address(host, 26379 if service else 6379) for host in hosts.split(",")]
    return RedisUrl(scheme, addresses, unquote(service), options)


def check_tls_files(url: RedisUrl) -> None:
    """Raise `BadSetting` if a TLS option cannot be loaded.

    redis-py would report that as a failure to connect, and name no file.
    """
    options = url.options
    if not any(name.startswith("ssl_") for name in options):
        return
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise _bad("has ssl_keyfile without ssl_certfile")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loaders: dict[str, Callable[[str], object]] = {
        "ssl_ca_certs": lambda path: context.load_verify_locations(cafile=path),
        "ssl_ca_data": lambda text: context.load_verify_locations(cadata=text),
        "ssl_ciphers": context.set_ciphers,
        "ssl_keyfile": lambda path: open(path, "rb").close(),
        # Given no password at all, OpenSSL would ask for one on the terminal.
        "ssl_certfile": lambda path: context.load_cert_chain(
            path, options.get("ssl_keyfile"), options.get("ssl_password", "")
        ),
    }
    for name, load in loaders.items():
        try:
            if name in options:
                load(options[name])
        except (ssl.SSLError, ValueError, TypeError):
            wanted = {
                "ssl_ciphers": "a list of ciphers that OpenSSL has",
                "ssl_certfile": "a PEM certificate that goes with ssl_keyfile and ssl_password",
            }
            raise _bad(f"has an {name} that is not {wanted.get(name, 'a PEM certificate')}") from None
        except OSError as error:
            raise _bad(f"has {name}={options[name]!r}, which cannot be read: {error.strerror}") from None


def _read_address(text: str, default_port: int) -> Address:
    if match := _ADDRESS.fullmatch(text):
        host, port = unquote(match[1] or match[2]), int(match[3] or default_port)
        if 0 < port < 65536 and host.isascii():
            return host, port
    raise _bad(f"has a host or port that is missing or not valid. It must look like {_FORMS}")


def _read_options(scheme: str, query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name not in _OPTIONS:
            raise _unknown(name, may_be_secret=any("password" in earlier for earlier in options))
        try:
            if text:
                options[name] = _OPTIONS[name](text)
        except (ValueError, KeyError):
            raise _bad(f"has a value for {name} that is not valid") from None
    has_tls = scheme.startswith("rediss") or options.get("sentinel_ssl")
    for name in options:
        if name.startswith("sentinel_") and not scheme.endswith("+sentinel"):
            raise _bad(f"has {name}, which needs redis+sentinel:// or rediss+sentinel://")
        if name.startswith("ssl_") and not has_tls:
            raise _bad(f"has {name}, which needs rediss:// or rediss+sentinel://")
        if name == "socket_keepalive" and scheme == "unix":
            raise _bad(f"has {name}, which a Unix socket does not take")
    return options


def _unknown(name: str, *, may_be_secret: bool) -> BadSetting:
    """Return the error for an unknown option, without its name if that may be secret.

    What follows an unencoded & in a password looks like an option.
    """
    close = difflib.get_close_matches(name, _OPTIONS, 1, 0.75)
    advice = f"The nearest is {close[0]}" if close else f"It takes {', '.join(_OPTIONS)}"
    if may_be_secret or not re.fullmatch(r"\w+", name):
        return _bad(f"has an unknown option. {ENCODING}. {advice}")
    return _bad(f"has the unknown option {name!r}. {advice}")


def _bad(problem: str) -> BadSetting:
    return BadSetting(f"HIBERNATE_REDIS_URL {problem}.")
