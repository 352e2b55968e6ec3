import asyncio
import ctypes
import mmap
from contextlib import suppress

from scheduler.service import memory

# Too small for glibc to map it by itself.
BLOCK = 64 * 1024


def resident(block):
    """Whether the page in the middle of the block is."""
    page, answer = (block + BLOCK // 2) // mmap.PAGESIZE * mmap.PAGESIZE, ctypes.c_ubyte()
    failed = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(page), ctypes.c_size_t(1), ctypes.byref(answer)
    )
    return not failed and bool(answer.value & 1)


def test_holes_in_the_heap_go_back_to_the_kernel_and_what_is_in_use_stays(monkeypatch):
    async def trim():
        with suppress(TimeoutError):
            await asyncio.wait_for(memory.keep_trimming(), 0.05)

    monkeypatch.setattr(memory, "TRIM_PERIOD", 0)
    blocks = [bytearray(b"x" * BLOCK) for _ in range(200)]
    addresses = [ctypes.addressof(ctypes.c_char.from_buffer(block)) for block in blocks]
    del blocks[::2]
    assert sum(map(resident, addresses[::2])) > 50

    asyncio.run(trim())
    assert sum(map(resident, addresses[::2])) < 50
    assert all(map(resident, addresses[1::2]))
