"""The difference between two objects, as a patch, a kubectl command, or YAML to paste."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

import yaml

from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.values import dig

#: Lists that hold much besides what a fix changes, so that a merge patch would repeat it all.
_BULKY = ("containers", "initContainers", "volumes")
#: Fields in those lists where people keep passwords and tokens.
_PRIVATE = ("env", "command", "args", "httpHeaders", "options", "volumeAttributes")
#: No API server gives these. An object that was written by hand has one of them.
_MADE_UP_VERSIONS = (None, "", "1")
#: A snapshot has only some fields of these, so none of them may be pasted over whole.
_IN_PARTS = (*_BULKY, "ports", "persistentVolumeClaim")


def merge_patch(old: Json, new: Json) -> Json:
    """Return the JSON merge patch (RFC 7386) from `old` to `new`. It replaces a list whole."""
    patch: Json = dict.fromkeys(key for key in old if key not in new)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := merge_patch(old[key], value):
                patch[key] = inner
        elif value != old.get(key):
            patch[key] = value
    return patch


def json_patch(old: object, new: object, pointer: str = "") -> Iterator[Json]:
    """Yield the JSON patch (RFC 6902) from `old` to `new`, which can reach into a list.

    Unlike `jsonpatch.make_patch`, it appends with `/-`, and shows each new value in place of a
    move.
    """
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (*old, *(key for key in new if key not in old)):
            path = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": path}
            elif key not in old:
                yield {"op": "add", "path": path, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], path)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(old):
            yield from json_patch(item, new[index], f"{pointer}/{index}")
        yield from ({"op": "add", "path": f"{pointer}/-", "value": x} for x in new[len(old) :])
    else:
        yield {"op": "replace", "path": pointer, "value": new}


def replaces_a_bulky_list(patch: Json) -> bool:
    """Return whether a merge patch holds a whole list of containers or volumes."""
    return _has_any(patch, _BULKY)


def is_private(patch: Json) -> bool:
    """Return whether a merge patch holds a container's environment or command line, or the like."""
    return _has_any(patch, _PRIVATE)


def _has_any(value: object, fields: tuple[str, ...]) -> bool:
    """Whether any of the fields holds a list or a mapping. A label of that name holds neither."""
    if isinstance(value, dict):
        found = any(isinstance(value.get(field), list | dict) for field in fields)
        return found or any(_has_any(each, fields) for each in value.values())
    return isinstance(value, list) and any(_has_any(each, fields) for each in value)


def patch_command(kubectl: Sequence[str], stored: Manifest, after: Json) -> str | None:
    """Return the command that makes `after` of an object, or None if its version is not known.

    It deletes nothing, and the API server refuses it whole once the object has changed. Empty
    `kubectl` is for a cluster of which too little is known for any command.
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
    """Return kubectl's name for the object, with its group if other projects have that kind."""
    kind = LISTED[stored.kind]
    return f"{kind.name.lower()}{f'.{kind.group}' if '.' in kind.group else ''}/{stored.name}"


class _Dumper(yaml.SafeDumper):
    """A dumper that also quotes what kubectl, unlike PyYAML, reads as a boolean or a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"[yYnN]$|[\d_.]+[eE]-?\d+$|0[oOxXbB]\w+$|\d+$"), None
)


def snippet(old: Json, new: Json, path: Sequence[str]) -> str:
    """Return YAML of the fields that change in the mapping at `path`, to paste over the old."""
    where = ".".join(path)
    parts = [f"# In {where}, remove {field}.\n" for field in old if field not in new]
    changed = {field: value for field, value in new.items() if value != old.get(field)}
    if whole := {field: value for field, value in changed.items() if field not in _IN_PARTS}:
        verb = "replace" if whole.keys() <= old.keys() else "set" if whole.keys() & old else "add"
        # Through JSON, or an object that occurs twice would come out as an alias.
        text = yaml.dump(json.loads(json.dumps(whole)), Dumper=_Dumper, sort_keys=False)
        parts.append(f"# In {where}, {verb}:\n{text}")
    for field in filter(changed.__contains__, _IN_PARTS):
        if isinstance(new[field], dict):
            parts.append(snippet(old[field], new[field], [*path, field]))
            continue
        key = "containerPort" if field == "ports" else "name"
        for was, now in zip(old[field], new[field], strict=True):
            parts.append(snippet(was, now, [*path, f"{field}[{key}={now.get(key)}]"]))
    return "".join(parts)
