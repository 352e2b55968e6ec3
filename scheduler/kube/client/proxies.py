"""HTTPS_PROXY, HTTP_PROXY and NO_PROXY, read as Go reads them, and so as kubectl does.

urllib differs in which spelling of a variable wins, and in most forms of a NO_PROXY entry.
"""

import os
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

_CIDR = re.compile(r".+/\d+")
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*)):([^:]*)")


def proxy_from_environment(server: URL) -> str:
    """Return the proxy through which to reach the server, or "" to reach it directly."""
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return ""
    entries = (entry.strip() for entry in _variable("NO_PROXY").lower().split(","))
    if any(_exempts(entry, host, str(server.port)) for entry in entries):
        return ""
    return _variable(f"{server.scheme.upper()}_PROXY")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _exempts(entry: str, host: str, port: str) -> bool:
    """Return whether one entry of NO_PROXY covers the host and port. A malformed one does not."""
    if entry == "*":
        return True
    address = _address(host)
    if address and _CIDR.fullmatch(entry):
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
    if parts := _HOST_AND_PORT.fullmatch(entry):
        if parts[3] not in ("", port):
            return False
        entry = parts[1] or parts[2] or ""
    if address:
        return address == _address(entry)
    with suppress(UnicodeError):
        entry = ".".join(label.encode("idna").decode() for label in entry.split("."))
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))  # The names under it, and not itself.
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
