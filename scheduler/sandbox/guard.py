"""Cleans up after a parent that could not. Runs as a script, with the standard library alone.

The guard leads the process group that its parent's other children join, and reads a pipe that only
the parent holds. However the parent dies, the pipe closes. Unlike Linux's parent-death signal, that
works on macOS, covers grandchildren, and does not depend on which thread started a child.
"""

import os
import shutil
import signal
import sys
import time


def guard(directory: str) -> None:
    """Wait for the parent to end, then kill its other children and remove their directory."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    group = os.getpid()
    sys.stdin.buffer.read()
    # A leader cannot leave its group, so a fork does the rest from outside.
    if os.fork():
        return
    os.setpgid(0, 0)
    try:
        os.killpg(group, signal.SIGKILL)
    finally:
        time.sleep(0.2)  # a process that was just killed may still finish creating a file
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    guard(sys.argv[1])
