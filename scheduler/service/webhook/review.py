"""Cuts an AdmissionReview down to what the handlers read, and refuses one that is still large.

kopf copies and compares all that it is given, in Python, and a review may take megabytes.
"""

import re
from typing import Any

import msgspec

from scheduler.model.wire import GangAnnotations
from scheduler.service.webhook.outcomes import NoOpinionError, Result
from scheduler.snapshot.objects import Json

MIRROR = "kubernetes.io/config.mirror"

#: An API server puts the review's UID within this many bytes of the start.
HEAD = 256
#: The whole review, in bytes. That of an update holds the object twice.
LARGEST = 1 << 20
# These two are arbitrary: far beyond ordinary workloads, and about 0.1 s of work on 5,000 nodes.
_MOST_VALUES = 10_000
_LARGEST_RULES = 16 << 10

_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([\w-]+)"')
_NONE = msgspec.Raw()


class _Annotations(GangAnnotations, frozen=True, omit_defaults=True):
    """The annotations that a handler reads."""

    mirror: str | None = msgspec.field(default=None, name=MIRROR)


class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True):
    """An object's metadata, without the UID, which kopf would remember for good."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: msgspec.Raw = _NONE
    annotations: _Annotations | None = None
    owner_references: msgspec.Raw = _NONE
    deletion_timestamp: str | None = None


class _Object(msgspec.Struct, rename="camel"):
    """The object under review."""

    api_version: str
    kind: str
    metadata: _Metadata
    spec: msgspec.Raw


class _Request(msgspec.Struct, rename="camel"):
    """An `admission/v1` AdmissionRequest."""

    uid: str
    resource: dict[str, str]
    operation: str
    object: _Object
    namespace: str = ""
    sub_resource: str | None = None


class _Review(msgspec.Struct):
    """An `admission/v1` AdmissionReview."""

    request: _Request


_REVIEW = msgspec.json.Decoder(_Review)


def uid_in(head: bytes) -> str | None:
    """Return the UID at the start of a review, which is all that an answer needs."""
    found = _UID.search(head)
    return found[1].decode() if found else None


def allowing(uid: str) -> Json:
    """Return the answer that allows an object, with no warning and no patch."""
    response = {"uid": uid, "allowed": True}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def trimmed(body: bytes) -> Any:
    """Return the part of a review that kopf needs, decoded. Raises `NoOpinionError`."""
    if len(body) > LARGEST:
        raise NoOpinionError(Result.TOO_LARGE)
    try:
        request = _REVIEW.decode(body).request
        metadata = request.object.metadata
        metadata.namespace = request.namespace or metadata.namespace
        metadata.name = metadata.name or f"{metadata.generate_name}x"
        text = msgspec.json.encode(request)
        # An upper bound, since strings may hold these too.
        if sum(map(text.count, (b",", b"{", b"["))) > _MOST_VALUES:
            raise NoOpinionError(Result.TOO_LARGE)
        # kopf insists on a user. No handler asks who it is.
        return {"request": msgspec.json.decode(text) | {"userInfo": {}}}
    except RecursionError:
        raise NoOpinionError(Result.TOO_LARGE) from None
    except ValueError:
        raise NoOpinionError(Result.INVALID) from None


def check_rules(pod: Json) -> None:
    """Refuse a pod with too many rules: each costs a pass over the nodes, and room in caches."""
    spec = dict(pod["spec"])
    containers = (*spec.pop("containers"), *spec.pop("initContainers", ()))
    spec.pop("volumes", None)
    needs = [[c.get(key) for key in ("image", "resources", "ports")] for c in containers]
    if len(msgspec.json.encode((spec, needs, pod["metadata"].get("labels")))) > _LARGEST_RULES:
        raise NoOpinionError(Result.TOO_LARGE)
