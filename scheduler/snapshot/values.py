"""Helpers for Kubernetes objects that are held as decoded JSON."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, TypeVar, cast

import msgspec

from scheduler.snapshot.objects import Json, Manifest

_T = TypeVar("_T")

# Kubernetes' own alphabet for generated names, which spells no words.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def copied(value: _T) -> _T:
    """Return a deep copy, many times faster than the standard library does."""
    return cast("_T", msgspec.json.decode(msgspec.json.encode(value)))


def dig(value: Any, *path: str) -> Any:
    """Return the value at a path of keys through nested dictionaries, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def containers_of(spec: Json) -> list[Json]:
    """Return a pod spec's init containers and containers."""
    return [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]


def stable_uid(kind: str, namespace: str, name: str) -> str:
    """Return a UID for an object that is the same on every run, so that output is too."""
    h = blake2b(f"{kind}/{namespace}/{name}".encode(), digest_size=16).hexdigest()
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"


def stable_letters(seed: object, length: int) -> str:
    """Return letters, fixed by `seed`, to stand for the random part of a name or for a hash."""
    digest = blake2b(msgspec.json.encode(seed, order="sorted"), digest_size=length).digest()
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest)


def generated_name(prefix: str, seed: object) -> str:
    """Return a name for an object that gives `generateName`."""
    return prefix[:58] + stable_letters([prefix, seed], 5)


def reference_to(owner: Json) -> Json:
    """Return the entry of `ownerReferences` that names `owner` as the controller."""
    return {
        "apiVersion": owner.get("apiVersion", "v1"),
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }


def was_stored(metadata: Json) -> bool:
    """Return whether an API server wrote the object, as against a person."""
    return bool(
        metadata.get("uid")
        and (metadata.get("resourceVersion") or metadata.get("creationTimestamp"))
    )


def annotation(manifest: Manifest | None, key: str) -> str:
    """Return an object's annotation, or "" if it or the object is missing."""
    if manifest is None or key.encode() not in manifest.data:
        return ""
    return dig(manifest.load(), "metadata", "annotations", key) or ""


def mentioned(manifests: Iterable[Manifest], *texts: str) -> bool:
    """Return whether the JSON of any of the objects has any of the texts. None is decoded."""
    written = [text.encode() for text in texts]
    return any(text in manifest.data for manifest in manifests for text in written)


def is_unpruned(pod_spec: Json) -> bool:
    """Return whether a spec has a default that API servers add and `berth snapshot` removes."""
    return "dnsPolicy" in pod_spec
