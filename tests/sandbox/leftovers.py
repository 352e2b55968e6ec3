"""Finding a sandbox's processes through Linux's /proc."""

import contextlib
from pathlib import Path


def running_in(directory):
    """The names of the processes that work below `directory`, or have it in an argument."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            arguments = (process / "cmdline").read_bytes()
            if bytes(directory) in arguments or (process / "cwd").readlink().is_relative_to(
                directory
            ):
                names.append((process / "comm").read_text().strip())
    return names
