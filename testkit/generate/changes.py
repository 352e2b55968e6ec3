"""One thing that happens to one object."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from scheduler.plugins.registry import KINDS

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Change:
    #: `terminate` starts a deletion that a grace period or a finalizer holds up.
    verb: Literal["create", "patch", "terminate", "delete"]
    #: The whole object afterwards, or as it last was.
    manifest: Manifest
    #: A JSON merge patch, and the subresource that takes it.
    patch: Manifest | None = None
    subresource: str = ""

    @property
    def kind(self):
        return self.manifest["kind"]

    @property
    def gone(self):
        """Whether a scheduler's watch reports this as a deletion."""
        phase = self.manifest.get("status", {}).get("phase")
        return self.verb == "delete" or phase in ("Succeeded", "Failed")

    def record(self):
        """Berth's record of the object, or None for a kind that Berth does not read."""
        kind = KINDS.get(self.kind)
        return kind.decode(json.dumps(self.manifest).encode()) if kind else None


def patched(manifest, patch, subresource=""):
    return Change("patch", merged(manifest, patch), patch, subresource)


def merged(target, patch):
    """Apply a JSON merge patch (RFC 7386), leaving `target` as it is."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def replacing(old, new):
    """The merge patch that turns one flat mapping into another."""
    return dict.fromkeys(old) | new
