"""The annotations of pods and nodes that plugins read. No others are decoded, or kept."""

import msgspec

from scheduler.model.record import NO_LABELS, FrozenLabels, Labels

#: The keys that the plugins of this process list. Loading a plugin adds its own. They are not
#: passed around, so that a pod is the same record wherever it is decoded.
LISTED_ANNOTATIONS: set[str] = set()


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
        return NO_LABELS
    return FrozenLabels({key: every[key] for key in LISTED_ANNOTATIONS if key in every})
