"""Kubernetes quantities: `500m`, `1.5Gi`, `1e3`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE]))?", re.A
)
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", start=1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", start=1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", start=1)},
}
_LARGEST = (2**63 - 1) * 1000
# Far past anything that an int64 holds, and small enough that `1e999999999` costs nothing.
_LARGEST_EXPONENT = 100


# A few round amounts make up most requests. Odd ones would only fill a larger cache.
@lru_cache(maxsize=512)
def parse_milli(quantity: str | int | float) -> int:
    """Return thousandths of a unit, rounded up, which is all that the API server keeps."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise ValueError(f"{quantity!r} is not a quantity, such as 500m, 2 or 1.5Gi")
    number, exponent, suffix = match.groups()
    power = max(-_LARGEST_EXPONENT, min(_LARGEST_EXPONENT, int(exponent or 0)))
    value = Fraction(number) * _SUFFIXES[suffix] * Fraction(10) ** power
    return min(_LARGEST, math.ceil(value * 1000))
