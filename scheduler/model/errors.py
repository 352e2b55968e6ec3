"""The errors that are reported to a person as a message."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Bad input or a bad environment. The command line prints it as one line, not a traceback."""


class PluginError(Exception):
    """A pod cannot be evaluated at all, as against not fitting. The text is for its owner."""


class PluginExitError(Exception):
    """Third-party code raised something that would end a process or a task, such as SystemExit."""


@contextmanager
def third_party_code() -> Iterator[None]:
    """Return a context out of which only an `Exception` or Ctrl-C comes."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise PluginExitError(repr(error)).with_traceback(error.__traceback__) from None


def describe(error: BaseException) -> str:
    """Return an exception's type and words, and the last line of third-party code that it left."""
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("scheduler", "numpy", "msgspec", *sys.stdlib_module_names):
            where = f" (at {frame.f_code.co_filename}:{line})"
    return f"{type(error).__name__}: {error}{where}"
