"""Who can reach the server: its address, and the check on each request."""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from deepcross.deploy.server.http import Headers, Refusal
from deepcross.deploy.server.options import TOKEN_VARIABLE, Options
from deepcross.errors import InputError


@dataclass(frozen=True)
class Gate:
    token: bytes | None = field(repr=False)
    local_name: str | None
    """Set if loopback is the only protection. A web page could pass that by pointing its own name at 127.0.0.1."""

    @classmethod
    def of(cls, options: Options) -> "Gate":
        token = _token(options)
        if token and options.no_auth:
            raise InputError(f"Give a token or --no-auth, not both. {TOKEN_VARIABLE} counts as a token.")
        return cls(token, None if token or options.no_auth else options.host.lower())

    def check(self, headers: Headers) -> None:
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self.token):
                message = "Send the server's token in the header `Authorization: Bearer TOKEN`."
                raise Refusal(401, message, (b"www-authenticate", b"Bearer"))
        elif self.local_name and not _is_local(headers.get(b"host", b"localhost"), self.local_name):
            raise Refusal(403, "This server answers only to localhost. Behind a proxy, give it a token or --no-auth.")


@lru_cache(maxsize=16)
def _is_local(host: bytes, own_name: str) -> bool:
    """Whether a Host header is one that nobody else's DNS controls."""
    name = re.sub(r":\d*$", "", host.decode("latin-1").lower())
    return name == own_name or bool(re.fullmatch(r"(.+\.)?localhost\.?|[\d.]+|\[[\da-f:.]+\]", name))


def _token(options: Options) -> bytes | None:
    if options.token is not None and options.token_file is not None:
        raise InputError("Give --token or --token-file, not both.")
    token = os.environ.get(TOKEN_VARIABLE) if options.token is None else options.token
    if options.token_file is not None:
        try:
            token = Path(options.token_file).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the token from {options.token_file}: {error}") from error
    if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
        raise InputError("The token must be one word of ASCII, and not empty. `openssl rand -hex 32` makes one.")
    return None if token is None else token.strip().encode()


@contextmanager
def listening_errors(options: Options) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot listen on {options.host} port {options.port}: {reason}. Change --host or --port."
        ) from error


def bind(options: Options, gate: Gate) -> socket.socket:
    """A socket that holds the address, and refuses connections until it is told to listen."""
    with listening_errors(options):
        found = socket.getaddrinfo(options.host or None, options.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found, key=lambda choice: choice[0] != socket.AF_INET)
        if gate.local_name is not None and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"Other machines can reach {address[0]}. Give a token ({TOKEN_VARIABLE}, --token-file or --token), "
                "or --no-auth to answer anyone."
            )
        listener = socket.socket(family, kind, protocol)
        try:
            if os.name == "posix":  # On Windows this would let two servers share the port.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
        return listener
