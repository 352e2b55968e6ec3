"""Keeps the process's memory close to what it uses."""

import asyncio
import ctypes
import gc

#: Python's 700 is less than the Bindings in flight allocate. They would outlive each collection,
#: and so bring on full ones, which walk every index while pods wait.
_ALLOCATIONS_PER_COLLECTION = 20_000
#: Seconds.
TRIM_PERIOD = 10.0


def tune_collector() -> None:
    """Make the garbage collector run less often, and skip what exists by now."""
    gc.freeze()  # What is imported stays for good.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


async def keep_trimming() -> None:
    """Give free pages back to the kernel, until cancelled.

    glibc keeps those in the middle of its heap. Each connection has a buffer of 256 KiB that it
    hardly touches, so as connections come and go, more and more of the heap would be resident.
    """
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        while True:
            await asyncio.sleep(TRIM_PERIOD)
            trim(ctypes.c_size_t(0))
