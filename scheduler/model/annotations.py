"""The annotations of pods and nodes that plugins read. No others are decoded, or kept."""

from typing import Any, NoReturn

import msgspec

from scheduler.model.errors import PluginError
from scheduler.model.record import FrozenLabels, Labels

#: The keys that the plugins of this process list. Loading a plugin adds its own. They are not
#: passed around, so that a pod is the same record wherever it is decoded.
LISTED_ANNOTATIONS: set[str] = set()


class Annotations(FrozenLabels):
    """An object's listed annotations. Asking for another key fails: it would only seem absent."""

    def __contains__(self, key: object) -> bool:
        if key not in LISTED_ANNOTATIONS:
            raise PluginError(f"it reads the annotation {key}, and lacks that in its annotations")
        return super().__contains__(key)

    def __missing__(self, key: str) -> NoReturn:
        self.__contains__(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a listed annotation, or `default` if the object lacks it."""
        return self[key] if key in self else default  # noqa: SIM401


NO_ANNOTATIONS: Labels = Annotations()


class _Metadata(msgspec.Struct):
    """An object's metadata, cut down to its annotations."""

    annotations: dict[str, str] | None = None


class _Annotated(msgspec.Struct):
    """An object of which only the annotations are read."""

    metadata: _Metadata


_DECODER = msgspec.json.Decoder(_Annotated)


def listed_annotations(data: bytes | msgspec.Raw) -> Labels:
    """Return those of an object's annotations that some plugin lists."""
    every = LISTED_ANNOTATIONS and _DECODER.decode(data).metadata.annotations
    if not every:
        return NO_ANNOTATIONS
    return Annotations({key: every[key] for key in LISTED_ANNOTATIONS if key in every})
