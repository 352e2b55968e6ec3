"""Amounts, waits and names of resources, short enough for a column."""

import math
from itertools import pairwise

from scheduler.model.amounts import in_bytes, spell_amount
from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.resources import CPU

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def amount(resource: str, value: int | None) -> str:
    """Return an amount, with cpu in cores, or a dash for None."""
    if value is None:
        return "-"
    if resource == CPU:
        digits = 3 if value < 1000 else 1 if value < 100_000 else 0
        return f"{round(value / 1000, digits):,.10g}"
    return spell_amount(resource, value) if in_bytes(resource) else f"{value:,}"


def wait(since: float, now: float) -> str:
    """Return the time between two moments, as in "45s", "12m" or "3h20m". A dash if unknown."""
    if math.isinf(since):
        return "-"
    seconds = int(max(0, now - since))
    for (unit, size), (smaller, part) in pairwise(_UNITS):
        if seconds >= size:
            rest = seconds % size // part if size > 60 and seconds < 100 * size else 0
            return f"{seconds // size}{unit}{f'{rest}{smaller}' if rest else ''}"
    return f"{seconds}s"


def resource_name(resource: str) -> str:
    """Return a resource's name, or for a DeviceClass's implicit one that of the class."""
    return resource.removeprefix(DEVICE_CLASS_PREFIX)
