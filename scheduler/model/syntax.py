"""The forms that Kubernetes demands of durations and names."""

import re
from fractions import Fraction

from scheduler.model.field_path import FieldPath, quoted

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PART = re.compile(
    rf"([0-9]{{1,30}}(?:\.[0-9]{{0,30}})?|\.[0-9]{{1,30}})({'|'.join(_NANOSECONDS)})"
)
_DURATION = re.compile(rf"[-+]?(0|({_PART.pattern})+)")

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


def seconds(duration: object, path: FieldPath) -> Fraction:
    """Read a Go duration. The result is exact, so that comparisons at a limit come out right."""
    if not (isinstance(duration, str) and _DURATION.fullmatch(duration)):
        path.refuse(
            f"{quoted(str(duration))} is not a duration with a unit, such as 500ms, 15s or 1m30s"
        )
    total = sum(int(Fraction(n) * _NANOSECONDS[unit]) for n, unit in _PART.findall(duration))
    if total >= 2**63:
        path.refuse(f"{quoted(duration)} is too long a duration")
    return Fraction(-total if duration.startswith("-") else total, 10**9)


def is_object_name(name: str) -> bool:
    """Return whether it is a DNS subdomain, as the names of most objects must be."""
    return len(name) <= 253 and _DNS_SUBDOMAIN.fullmatch(name) is not None


def is_namespace_name(name: str) -> bool:
    """Return whether it is a DNS label, as the name of a namespace or a container must be."""
    return len(name) <= 63 and "." not in name and is_object_name(name)


def is_qualified_name(name: str) -> bool:
    """Return whether it has the form of a label's key or a resource's name."""
    prefix, slash, rest = name.rpartition("/")
    return bool(_NAME.fullmatch(rest)) and (not slash or is_object_name(prefix))


def is_label_value(value: str) -> bool:
    """Return whether a label or a taint may have this value."""
    return not value or _NAME.fullmatch(value) is not None


def check_qualified_name(name: str, path: FieldPath) -> None:
    """Raise `UserError` at `path` unless the name has the form of a label's key."""
    if not is_qualified_name(name):
        path.refuse(
            f"{quoted(name)} is not a valid name: after an optional prefix such as example.com/, "
            'use 1 to 63 letters, digits, "-", "_" or ".", with a letter or digit at each end'
        )
