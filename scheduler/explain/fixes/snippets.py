"""A fix as YAML, for those who keep the workload in a file."""

import json
import re
from collections.abc import Sequence

import yaml

from scheduler.explain.fixes.patches import BULKY
from scheduler.snapshot.objects import Json

#: A snapshot has only some fields of these, so none of them may be pasted over whole.
_IN_PARTS = (*BULKY, "ports", "persistentVolumeClaim")


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that kubectl, unlike PyYAML, reads as a boolean or a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"[yYnN]$|[\d_.]+[eE]-?\d+$|0[oOxXbB]\w+$|\d+$"), None
)


def snippet(old: Json, new: Json, path: Sequence[str]) -> str:
    """The fields that change in the mapping at `path`, each whole, to paste over the old."""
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
