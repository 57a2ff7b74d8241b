"""Who may ask, since answers tell where people go."""

import hmac
import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from poiest.exceptions import Argument, InputError

TOKEN_VARIABLE = "POIEST_TOKEN"
_SHORTEST_TOKEN = 16
_STRONG_TOKEN = re.compile(f"[!-~]{{{_SHORTEST_TOKEN},}}")
_SET_A_TOKEN = (
    f"Set the environment variable {TOKEN_VARIABLE} to a secret of at least "
    f"{_SHORTEST_TOKEN} ASCII characters, which callers then send as a bearer token."
)


@dataclass(frozen=True)
class Access:
    """The token that callers need, if any, and the names that they may call us by."""

    token: str | None = field(repr=False)
    other_hosts: frozenset[str] | None  # besides loopback's names; None allows any

    @classmethod
    def of(cls, host: str, allowed_hosts: list[str]) -> "Access":
        """Return the rules for listening at ``host``, or refuse to without a token."""
        token = os.environ.get(TOKEN_VARIABLE)
        if token is None and (allowed_hosts or not is_loopback(host)):
            given = Argument("host", host)
            if allowed_hosts:
                given = Argument("allow_host", allowed_hosts[0])
            problem = " lets other machines ask where people go."
            raise InputError([given, problem], _SET_A_TOKEN)
        if token is not None and not _STRONG_TOKEN.fullmatch(token):
            raise InputError(f"{TOKEN_VARIABLE} is no usable token.", _SET_A_TOKEN)
        checked = allowed_hosts or is_loopback(host)
        return cls(token, frozenset(map(_name, allowed_hosts)) if checked else None)

    def allows_host(self, header: str, *, any_address: bool = False) -> bool:
        """Check a Host header. A web page that rebinds its name to us fails this.

        Probes call a pod by its IP address, which is no name and cannot be rebound.
        """
        if self.other_hosts is None:
            return True
        name = _name(header)
        if any_address and _address(name) is not None:
            return True
        return is_loopback(name) or (bool(name) and name in self.other_hosts)

    def allows_caller(self, header: str) -> bool:
        """Check an Authorization header, in constant time."""
        if self.token is None:
            return True
        scheme, _, given = header.partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        return matches and scheme.lower() == "bearer"


def is_loopback(host: str) -> bool:
    """Tell whether a name or an address is this machine's own, with no look-up."""
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


@lru_cache(16)
def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


@lru_cache(16)
def _name(host_and_port: str) -> str:
    try:
        parts = urlsplit(f"//{host_and_port}")
    except ValueError:
        return ""
    is_bare = parts.netloc == host_and_port and "@" not in host_and_port
    return (parts.hostname or "") if is_bare else ""
