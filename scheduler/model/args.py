"""The base of built-in plugins' args, and the types of field that configurations share."""

from typing import Annotated

from msgspec import Meta

from scheduler.model.field_path import FieldPath
from scheduler.model.wire import Wire

_INT32_MAX = 2**31 - 1

Int32 = Annotated[int, Meta(ge=-(2**31), le=_INT32_MAX)]
Count = Annotated[int, Meta(ge=0, le=_INT32_MAX)]
Positive = Annotated[int, Meta(ge=1, le=_INT32_MAX)]
UpTo100 = Annotated[int, Meta(ge=0, le=100)]
#: Left for `syntax.seconds` to check, whose error shows what a duration is.
Duration = object


class PluginArgs(Wire, frozen=True):
    """The base of a plugin's `args` in `pluginConfig`, which serves a plugin that takes none."""

    def check(self, path: FieldPath) -> None:
        """Refuse what the fields' types cannot, and give notice of what has no effect."""
