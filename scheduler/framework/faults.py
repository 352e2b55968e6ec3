"""What becomes of an exception in a plugin: it costs one pod its attempt, and no other anything."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from scheduler.framework.plugin import Plugin
from scheduler.model.errors import PluginError, describe
from scheduler.model.pod import Pod
from scheduler.state.lru import Lru

logger = logging.getLogger(__name__)
# A command that sets up no log quotes the exception in its answer, and prints no traceback.
logger.addHandler(logging.NullHandler())


class PodError(PluginError):
    """One pod cannot be evaluated. A gang that can spare it goes on without it."""

    def __init__(self, pod: Pod, message: str) -> None:
        super().__init__(message)
        self.pod = pod


class NotYetError(PodError):
    """A pod cannot be evaluated until an object has come, or until a plugin has had more time.

    For `patience` seconds that is no failure, and is not reported. The pod is tried again when a
    table's `waiting_for` names it, or after `retry_in` seconds.
    """

    def __init__(
        self, pod: Pod, message: str, *, patience: float, retry_in: float = math.inf
    ) -> None:
        super().__init__(pod, message)
        self.patience, self.retry_in = patience, retry_in


class PluginFaultError(PodError):
    """A plugin raised an exception, which is the cause, or returned nonsense about a pod."""

    def __init__(self, plugin: Plugin, method: str, pod: Pod, what: str) -> None:
        super().__init__(pod, f"plugin {plugin.name} failed in {method}: {what}")
        self._where = f"plugin {plugin.name} failed in {method}"

    def in_full(self) -> str:
        """Return the message with the exception's own words, for who may read the whole cluster."""
        cause = self.__cause__
        return f"{self._where}: {describe(cause)}" if cause else str(self)


def blame(plugin: Plugin, method: str, pod: Pod, error: BaseException) -> NoReturn:
    """Raise the `PluginError` that stands for an exception in one of a plugin's methods."""
    if isinstance(error, PluginError):
        raise error
    log_fault(f"{plugin.name}.{method}", error)
    # An exception's own words may quote any node, or another namespace's pod.
    what = f"{type(error).__name__}; see Berth's log"
    raise PluginFaultError(plugin, method, pod, what) from error


@contextmanager
def blaming(plugin: Plugin, method: str, pod: Pod) -> Iterator[None]:
    """Return a context that applies `blame` to whatever its block raises."""
    try:
        yield
    except Exception as error:
        blame(plugin, method, pod, error)


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """Return a context that logs what its block raises and goes on, for work between attempts."""
    try:
        yield
    except Exception as error:
        log_fault(what, error)


_logged: Lru[tuple[str, type], None] = Lru(256)


def log_fault(what: str, error: BaseException) -> None:
    """Log an exception the first time that it comes, since a hint may fail on every change."""
    _logged.get((what, type(error)), lambda: logger.error("%s failed", what, exc_info=error))
