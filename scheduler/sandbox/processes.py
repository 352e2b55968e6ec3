"""Child processes, and a private directory for them, that never outlive their parent."""

import contextlib
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from scheduler.model.errors import UserError
from scheduler.sandbox import guard

Command = Sequence[str | Path]

# Below the ports of outgoing connections, one of which could take a restarting server's.
_PORTS = range(20000, 32768)
_TAIL_BYTES = 64 * 1024


class ProcessError(UserError):
    """A child ended, or did not come up. `log_tail` holds the end of its output."""

    def __init__(self, summary: str, log_tail: Sequence[str]) -> None:
        super().__init__(summary)
        self.log_tail = log_tail
        for line in log_tail:
            self.add_note(line)


def free_port() -> int:
    """Return a loopback port on which nothing listens now."""
    # Not the module's generator: two programs with one seed would pick the same port.
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise UserError("cannot find a free port on 127.0.0.1")


class Process:
    """A child whose standard output and error go to `log`."""

    def __init__(self, name: str, popen: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.popen = popen
        self.log = log

    def log_tail(self, lines: int = 15) -> list[str]:
        """Return the last lines of its output."""
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            return log.read().decode(errors="replace").splitlines()[-lines:]

    def check(self) -> None:
        """Raise if the process has ended."""
        if (status := self.popen.poll()) is not None:
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            raise ProcessError(f"{self.name} {how}", self.log_tail())

    def wait_until(
        self, ready: Callable[[], object], timeout: float = 120, goal: str = "become ready"
    ) -> None:
        """Poll `ready`, and give up at once if the process ends."""
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise ProcessError(f"{self.name} has not {goal} in {timeout:g} s", self.log_tail())
            time.sleep(0.05)

    def stop(self, grace: float = 10) -> int:
        """Send SIGTERM, then SIGKILL after `grace` seconds. Return the exit status."""
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.popen.wait(grace)
        return self.kill()

    def kill(self) -> int:
        """Send SIGKILL, and return the exit status."""
        self.popen.kill()
        return self.popen.wait()


class ProcessGroup:
    """Children that run in one temporary directory, out of reach of the terminal's Ctrl-C."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.gettempdir(), f"berth-{secrets.token_hex(6)}")
        self._children: list[Process] = []
        # The guard comes first, so that the directory is never without one.
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.directory.mkdir(mode=0o700)

    def spawn(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Process:
        """Start a child, with `env` added to this process's environment."""
        earlier = sum(child.name == name for child in self._children)
        log = self.directory / (f"{name}.{earlier}.log" if earlier else f"{name}.log")
        try:
            with log.open("ab") as output:
                popen = subprocess.Popen(
                    command,
                    cwd=self.directory,
                    env={**os.environ, **(env or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._guard.pid,
                )
        except OSError as error:
            raise UserError(f"cannot run {command[0]}: {error.strerror}") from error
        self._children.append(Process(name, popen, log))
        return self._children[-1]

    def close(self) -> None:
        """Kill everything: none of its state is kept, so nothing needs a graceful stop."""
        if self._guard.returncode is not None:
            return
        for child in reversed(self._children):
            child.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        # The guard goes last, to finish the job if this is interrupted.
        os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
