"""Amounts of a resource, written as people write them."""

from scheduler.model.quantity import BINARY_SUFFIXES
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY


def in_bytes(resource: str) -> bool:
    """Return whether amounts of a resource are bytes."""
    return resource in (MEMORY, EPHEMERAL_STORAGE, "storage") or resource.startswith("hugepages-")


def spell_amount(resource: str, amount: float) -> str:
    """Return a valid quantity: exact for cpu and counts, and to about three digits for bytes."""
    whole = int(amount)
    if resource == CPU:
        return f"{whole}m" if whole % 1000 else str(whole // 1000)
    if in_bytes(resource):
        for suffix, size in BINARY_SUFFIXES:
            if abs(whole) >= size:
                return f"{round(whole / size, 2 if abs(whole) < 10 * size else 1):g}{suffix}"
    return str(whole)
