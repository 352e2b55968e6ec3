"""Changing the metadata of an object in Kubernetes' protobuf encoding, and keeping all else.

The API server stores embedded JSON, such as a ResourceClaim's opaque parameters, as the bytes that
it was sent, and compares those bytes to see whether an immutable spec has changed. Every JSON write
spells them anew. So a claim that was created with a space in them takes no JSON patch at all.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
# Field numbers: `raw` of the envelope, an object's `metadata`, and three of ObjectMeta.
_RAW, _METADATA, _RESOURCE_VERSION, _ANNOTATIONS, _FINALIZERS = 2, 1, 6, 12, 14
_VARINT, _BYTES = 0, 2


def with_metadata(stored: bytes, patch: Mapping[str, Any]) -> bytes:
    """Return an object with a merge patch of its metadata applied. Raises ValueError.

    The patch has `resourceVersion`, and may have `finalizers` and add `annotations`.
    """
    if not stored.startswith(_MAGIC):
        raise ValueError("the reply is not protobuf")
    replaced = {_RESOURCE_VERSION, *[_FINALIZERS] * ("finalizers" in patch)}
    added = [_field(_RESOURCE_VERSION, patch["resourceVersion"].encode())]
    added += (_field(_FINALIZERS, each.encode()) for each in patch.get("finalizers", ()))
    # Of a map's entries with one key, the last counts.
    for key, value in patch.get("annotations", {}).items():
        added.append(_field(_ANNOTATIONS, _field(1, key.encode()) + _field(2, value.encode())))

    def edit(metadata: bytes) -> bytes:
        kept = (whole for number, _, whole in _fields(metadata) if number not in replaced)
        return b"".join([*kept, *added])

    return _MAGIC + _edited(_RAW, partial(_edited, _METADATA, edit), stored[len(_MAGIC) :])


def _edited(wanted: int, edit: Callable[[bytes], bytes], message: bytes) -> bytes:
    return b"".join(
        _field(number, edit(content)) if number == wanted else whole
        for number, content, whole in _fields(message)
    )


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each field's number, its content if that is bytes, and all of its encoding."""
    start = 0
    while start < len(message):
        tag, at = _read_varint(message, start)
        value, at = _read_varint(message, at)
        if (kind := tag & 7) not in (_VARINT, _BYTES):
            raise ValueError(f"a protobuf field has the wire type {kind}")
        end = at + value * (kind == _BYTES)
        yield tag >> 3, message[at:end], message[start:end]
        start = end


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise ValueError("the protobuf message is cut short")


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value & 127 | 128]) + _varint(value >> 7) if value > 127 else bytes([value])
