"""The one form of command that advice prints: a patch of one object, at the version that was read.

It deletes nothing, and the API server refuses it whole once the object has changed.
"""

import json
import shlex
from collections.abc import Sequence

from scheduler.explain.fixes.patches import json_patch, merge_patch, replaces_a_bulky_list
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.values import dig

#: No API server gives these. An object that was written by hand has one of them.
_MADE_UP_VERSIONS = (None, "", "1")


def patch_command(kubectl: Sequence[str], stored: Manifest, after: Json) -> str | None:
    """Return the command that makes `after` of an object. None if its version is not known.

    Empty `kubectl` is for a cluster of which too little is known for any command.
    """
    before = stored.load()
    if (version := dig(before, "metadata", "resourceVersion")) in _MADE_UP_VERSIONS or not kubectl:
        return None
    guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
    patches = {"json": _compact([guard, *json_patch(before, after)])}
    if not replaces_a_bulky_list(merged := merge_patch(before, after)):
        metadata = {"resourceVersion": version} | merged.pop("metadata", {})
        patches["merge"] = _compact({"metadata": metadata} | merged)
    form, text = min(patches.items(), key=lambda pair: len(pair[1]))
    scope = ("-n", stored.namespace) if stored.namespace else ()
    return shlex.join([*kubectl, *scope, "patch", _target(stored), f"--type={form}", "-p", text])


def _compact(patch: object) -> str:
    return json.dumps(patch, separators=(",", ":"))


def _target(stored: Manifest) -> str:
    """Other projects have a PodGroup too, so that kind needs its group."""
    group = LISTED[stored.kind].api_version.rpartition("/")[0]
    return f"{stored.kind.lower()}{f'.{group}' if '.' in group else ''}/{stored.name}"
