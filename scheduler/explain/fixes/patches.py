"""The difference between two JSON objects, in the two forms that kubectl takes."""

from collections.abc import Iterator

from scheduler.snapshot.objects import Json

#: Lists that hold much besides what a fix changes, so that a merge patch would repeat it all.
BULKY = ("containers", "initContainers", "volumes")
#: Fields in those lists where people keep passwords and tokens.
_PRIVATE = ("env", "command", "args", "httpHeaders", "options", "volumeAttributes")


def merge_patch(old: Json, new: Json) -> Json:
    """RFC 7386. It replaces a list whole."""
    patch: Json = dict.fromkeys(key for key in old if key not in new)
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := merge_patch(old[key], value):
                patch[key] = inner
        elif value != old.get(key):
            patch[key] = value
    return patch


def json_patch(old: object, new: object, pointer: str = "") -> Iterator[Json]:
    """RFC 6902. It can reach into one container without repeating the others."""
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
    return _has_any(patch, BULKY)


def is_private(patch: Json) -> bool:
    """Whether a merge patch holds a container's environment or command line, or the like."""
    return _has_any(patch, _PRIVATE)


def _has_any(value: object, fields: tuple[str, ...]) -> bool:
    """Whether any of the fields holds a list or a mapping. A label of that name holds neither."""
    if isinstance(value, dict):
        found = any(isinstance(value.get(field), list | dict) for field in fields)
        return found or any(_has_any(each, fields) for each in value.values())
    return isinstance(value, list) and any(_has_any(each, fields) for each in value)
