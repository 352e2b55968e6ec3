"""The difference between two JSON objects, in the two forms that kubectl takes."""

from collections.abc import Iterator

from scheduler.advice.snapshot import Json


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
