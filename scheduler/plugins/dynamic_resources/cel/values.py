"""Quantities and semantic versions, as the library holds them.

The library takes no new types from Python. Each is therefore tagged, canonical `bytes`, so that
equal values are equal there, and an expression may make no other bytes.
"""

import re
from typing import Any

from scheduler.plugins.dynamic_resources.cel.errors import NO_OVERLOAD, CelError

_QUANTITY_TAG, _VERSION_TAG = b"q", b"v"
NANO = 10**9
LARGEST_INT = 2**63 - 1
LONGEST_TEXT = 128
_LARGEST_EXPONENT = 100

_QUANTITY = re.compile(
    r"([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+)|([KMGTPE])i|([numkMGTPE]))?", re.A
)
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_WORDS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"((\d+\.\d+\.\d+)(?:-({_WORDS}))?)(?:\+{_WORDS})?", re.A)


def quantity(nanos: int) -> bytes:
    """Return the quantity of so many billionths."""
    return b"%b%d" % (_QUANTITY_TAG, nanos)


def nanos(value: bytes) -> int:
    """Return a quantity's billionths."""
    return int(_untagged(value, _QUANTITY_TAG))


def parse_quantity(text: str) -> bytes | None:
    """Return the quantity, rounded away from zero to billionths as in Kubernetes, or None."""
    match = _QUANTITY.fullmatch(_short(text))
    if match is None or not text:
        return None
    sign, whole, fraction, exponent, binary, decimal = match.groups("")
    power = int(exponent or _EXPONENTS.get(decimal, 0))
    if abs(power) > _LARGEST_EXPONENT:
        raise CelError(f"Berth does not support a quantity's exponent past {_LARGEST_EXPONENT}")
    # Kubernetes reads no digits as zero, except where it needs more than 64 bits.
    if not whole + fraction and (binary in ("P", "E") or power < -9):
        return None
    power += 9 - len(fraction)
    amount = int(whole + fraction or 0) << 10 * " KMGTPE".index(binary)
    amount = amount * 10**power if power >= 0 else -(-amount // 10**-power)
    if binary:
        amount = min(amount, LARGEST_INT * NANO)
    return quantity(-amount if sign == "-" else amount)


def parse_version(text: str, normalize: bool = False) -> bytes | None:
    """Return the version without its build part, which no function sees, or None.

    `normalize` allows a leading `v`, leading zeros, and no minor or patch number.
    """
    text = _short(text)
    if normalize:
        parts = [re.sub(r"^0+(?=[0-9])", "", p) for p in text.removeprefix("v").split(".", 2)]
        parts = [p if len(p) < 2 or p[0].isdigit() else f"0{p}" for p in parts]
        text = ".".join([*parts, "0", "0"][:3])
    match = _VERSION.fullmatch(text)
    if match is None:
        return None
    numbers = filter(str.isdigit, [*match[2].split("."), *(match[3] or "").split(".")])
    if any(str(int(number)) != number or int(number) >= 2**64 for number in numbers):
        return None
    return _VERSION_TAG + match[1].encode()


def version_number(value: bytes, place: int) -> int:
    """Return a version's major (0), minor (1) or patch (2) number, wrapped to 64 signed bits."""
    number: int = _precedence(value)[0][place]
    return number if number <= LARGEST_INT else number - 2**64


def compare(left: bytes, right: bytes) -> int:
    """Return -1, 0 or 1 for two quantities or two versions."""
    key: Any = nanos if left.startswith(_QUANTITY_TAG) else _precedence
    one, other = key(left), key(right)
    return int(one > other) - int(one < other)


def type_name(value: bytes) -> str:
    """Return the name that Kubernetes gives to the value's type."""
    return "kubernetes.Quantity" if value.startswith(_QUANTITY_TAG) else "kubernetes.Semver"


def _precedence(value: bytes) -> tuple[list[int], bool, list[tuple[int, bytes]]]:
    release, _, prerelease = _untagged(value, _VERSION_TAG).partition(b"-")
    # Numbers come before words, and the longer of two numbers is the greater.
    words = [
        (len(word) if word.isdigit() else LONGEST_TEXT, word) for word in prerelease.split(b".")
    ]
    return [int(number) for number in release.split(b".")], not prerelease, words


def _untagged(value: bytes, tag: bytes) -> bytes:
    if not value.startswith(tag):
        raise CelError(NO_OVERLOAD)
    return value[1:]


def _short(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise CelError(f"Berth reads no quantity or version of over {LONGEST_TEXT} characters")
    return text
