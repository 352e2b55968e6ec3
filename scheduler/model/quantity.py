"""Kubernetes quantities: `500m`, `1.5Gi`, `1e3`."""

import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_UP, Context
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(
    r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE]))?", re.A
)
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", start=1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", start=1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", start=1)},
}
#: The binary suffixes that people write, the largest first.
BINARY_SUFFIXES = ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)
_LARGEST = (2**63 - 1) * 1000
# Far past anything that an int64 holds, and small enough that `1e999999999` costs nothing.
_LARGEST_EXPONENT = 100
# The API server takes a number of any length.
_DIGITS = Context(prec=60, rounding=ROUND_UP, Emin=MIN_EMIN, Emax=MAX_EMAX)
_LONGEST_KEPT = 32


def parse_milli(quantity: str | int | float) -> int:
    """Return thousandths of a unit, rounded up, which is all that the API server keeps."""
    text = str(quantity)
    if len(text) > _LONGEST_KEPT:
        return _parse(text)
    if text.isdigit() and text.isascii():
        return min(_LARGEST, int(text) * 1000)
    return _parse_short(text)


def _parse(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text[:_LONGEST_KEPT]!r} is not a quantity, such as 500m, 2 or 1.5Gi")
    number, exponent, suffix = match.groups()
    rounded = _DIGITS.create_decimal(number)
    magnitude = rounded.adjusted()
    power = max(-_LARGEST_EXPONENT, min(_LARGEST_EXPONENT, magnitude + int(exponent or 0)))
    top, bottom = _DIGITS.scaleb(rounded, power - magnitude).as_integer_ratio()
    times, over = _SUFFIXES[suffix].as_integer_ratio()
    return min(_LARGEST, -(-1000 * top * times // (bottom * over)))


# A few round amounts make up most requests. Odd ones would only fill a larger cache.
_parse_short = lru_cache(maxsize=512)(_parse)
