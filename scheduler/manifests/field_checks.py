"""Checking an object's fields and their types, and guessing what an unknown field was meant as."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache, lru_cache, reduce
from itertools import takewhile
from operator import getitem
from typing import Annotated, Any, cast

import msgspec

from scheduler.manifests.schema import NEEDED, PLACEMENT, RULES, UNREAD, type_of, types
from scheduler.model.errors import UserError
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.plain import TOO_DEEP, check_depth
from scheduler.model.quantity import parse_milli
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Json

_WORDS = {
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "a mapping",
}
_UNITS = ("m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti")
_Time = Annotated[datetime, msgspec.Meta(tz=True)]
#: What a template leaves of `{{ .Values.size }}Mi` when the value is not set.
_NO_NUMBER = re.compile(r"(?=.)[+-]?\.?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]+)?")
_BEHIND_GATES = (
    ("containers", "restartPolicy"),
    ("initContainers", "restartPolicy"),
    ("image", "pullPolicy"),
)
_PRIVATE = ("Container", "PodSpec", "EnvVar")
Steps = Sequence[str | int]

# Arbitrary. A slip of a letter passes, and a later version's new field should not.
_TYPO_CUTOFF = 0.85
_MOST_LISTED = 8


class Strictness(Enum):
    """How closely an object's fields are checked."""

    #: For what a person wrote: any unknown field or word is an error.
    STRICT = auto()
    #: For what a later Kubernetes may have written: only what looks like a mistake is.
    TOLERANT = auto()
    #: Likewise, without a look into the parts that scheduling does not read.
    QUICK = auto()


class _Flaw(Enum):
    """What may be wrong with a value that the API server can still decode."""

    UNKNOWN_WORD = auto()
    MISSING = auto()
    NO_NUMBER = auto()


class _FieldError(Exception):
    """A bad value. It collects its path on the way out, so that good values pay nothing for one."""

    def __init__(
        self, problem: str, *steps: str | int, holder: str = "", flaw: _Flaw | None = None
    ) -> None:
        self.flaw = flaw
        self.problem = problem
        self.steps = list(steps)
        #: For an unknown field, the type that lacks it.
        self.holder = holder
        #: Whether a key of a free-form map looks like a field that was indented too far.
        self.misindented = False


def check_fields(document: Json, strictness: Strictness, source: str, warnings: list[str]) -> Json:
    """Return the object without nulls and with quantities as strings, or raise `UserError`.

    A bad value that the API server would take is read as the server reads it, and adds a warning.
    """
    kind = type_of(document)
    while True:
        try:
            checked: Json = _check(
                document, kind if kind in types() else "CustomResource", strictness
            )
        except _FieldError as error:
            place = FieldPath(source, spell_path(error.steps), warnings)
            if not (outcome := _repair(document, error)):
                place.refuse(_with_advice(error, kind))
            place.notice(f"{error.problem.removesuffix('.')}. {outcome}".replace("?.", "?"))
        else:
            return checked


def _with_advice(error: _FieldError, kind: str) -> str:
    *above, last = error.steps
    if error.holder:
        return error.problem + _advice_on(str(last), error.holder, kind, above)
    if error.misindented and (parent := _where_it_belongs(str(last), kind, above)):
        return f"{error.problem}.{parent}"
    return error.problem


def _repair(document: Json, error: _FieldError) -> str:
    """Do to the value what the API server would, and say what. Return "" if it would refuse."""
    steps, fields = error.steps, [step for step in error.steps if isinstance(step, str)]
    if error.flaw is _Flaw.NO_NUMBER:
        reduce(getitem, steps[:-1], cast("Any", document))[steps[-1]] = "0"
        return "It counts as 0."
    # It drops a new object's status, and the fields of features that are off.
    dropped = "status" in fields or tuple(fields[-2:]) in _BEHIND_GATES
    if not (error.flaw and dropped):
        return ""
    *above, last = steps[:-1] if error.flaw is _Flaw.MISSING else steps
    del reduce(getitem, above, cast("Any", document))[last]
    return "It is left out."


def _check(value: Any, type_: str, strictness: Strictness) -> Any:
    match type_[0]:
        case "[":
            return _list(value, type_[2:], strictness)
        case "{":
            return _map(value, type_[2:], strictness)
        case "|":
            return _choice(value, type_, strictness)
        case initial if initial.isupper():
            return _struct(value, type_, strictness)
    return _scalar(value, type_)


def _struct(value: Any, name: str, strictness: Strictness) -> Json:
    if type(value) is not dict:
        raise _unexpected("a mapping", value)
    if name in UNREAD:
        strictness = Strictness.TOLERANT
    fields, skipped = _fields(name, strictness is Strictness.QUICK)
    checked = {}
    for key, item in value.items():
        type_ = fields.get(key)
        if type_ == "string" and type(item) is str:
            checked[key] = item
        elif type_ is None:
            if name != "CustomResource" and _is_mistake(key, name, strictness):
                if not key.replace("-", "_").isidentifier() and name.endswith(_PRIVATE):
                    # It may be a line of a script or a password, indented too little.
                    raise _FieldError("has a key that is no field; check the indentation.")
                raise _FieldError("unknown field.", key, holder=name)
            checked[key] = _opaque(item, key)
        elif item is None or key == "managedFields" or (item == "" and _may_be_blank(key, type_)):
            continue
        elif key in skipped:
            checked[key] = item
        else:
            try:
                checked[key] = _check(item, type_, strictness)
            except _FieldError as error:
                error.steps.insert(0, key)
                raise
    for key in NEEDED.get(name, ()):
        if checked.get(key, "") == "":
            raise _FieldError("is required", key, flaw=_Flaw.MISSING)
    return checked


def _may_be_blank(field: str, type_: str) -> bool:
    """Return whether "" stands for a choice that was not made."""
    return type_[0] == "|" and field not in ("nodeAffinityPolicy", "nodeTaintsPolicy")


@cache
def _fields(name: str, quick: bool) -> tuple[dict[str, str], frozenset[str]]:
    """Return a type's fields, and those of them to pass over."""
    fields = types().get(name) or {"metadata": "ObjectMeta"}
    unread = UNREAD | {"PodStatus", "ContainerImage"} if quick else ()
    return fields, frozenset(key for key, t in fields.items() if t.removeprefix("[]") in unread)


@lru_cache(maxsize=1024)
def _is_mistake(field: str, holder: str, strictness: Strictness) -> bool:
    if strictness is Strictness.STRICT:
        return True
    # Later versions mirror parts of the spec in the status, under the same names.
    if holder.endswith("Status") and holder != "NodeStatus":
        return False
    # New fields are often named after old ones, so a slip counts only where it would matter.
    own = [name for name in types()[holder] if name in PLACEMENT or holder in RULES]
    return field in PLACEMENT or f"{field}s" in PLACEMENT or _typo_of(field, own) is not None


def _list(value: Any, item_type: str, strictness: Strictness) -> list[Any]:
    if type(value) is not list:
        hint = '; begin each entry with "- "' if type(value) is dict else ""
        raise _unexpected("a list", value, hint)
    checked: list[Any] = []
    try:
        for item in value:
            checked.append(_check(_or_zero(item, item_type), item_type, strictness))
    except _FieldError as error:
        error.steps.insert(0, len(checked))
        raise
    return checked


def _map(value: Any, item_type: str, strictness: Strictness) -> Json:
    if type(value) is not dict:
        hint = '; write "key: value" lines' if type(value) in (str, list) else ""
        raise _unexpected("a mapping", value, hint)
    checked = {}
    for key, item in value.items():
        try:
            plain = item_type == "string" and type(item) is str
            checked[key] = (
                item if plain else _check(_or_zero(item, item_type), item_type, strictness)
            )
        except _FieldError as error:
            error.misindented = key in PLACEMENT
            error.steps.insert(0, key)
            raise
    return checked


def _or_zero(value: Any, type_: str) -> Any:
    """Return the type's zero value for null, as the API server does in a list or a map."""
    if value is not None:
        return value
    return {} if type_[0].isupper() else {"quantity": "0", "int32": 0, "int64": 0}.get(type_, "")


def _choice(value: Any, type_: str, strictness: Strictness) -> str:
    if type(value) is not str:
        raise _unexpected("a string", value)
    words = type_[1:].split("|")
    if value not in words:
        advice = did_you_mean(value[:80], words)
        if advice or strictness is Strictness.STRICT:
            problem = f"{quoted(value)} is not one of {', '.join(words)}.{advice}"
            raise _FieldError(problem, flaw=_Flaw.UNKNOWN_WORD)
    return value


def _scalar(value: Any, type_: str) -> Any:
    actual = type(value)
    match type_:
        case "quantity":
            return _quantity(value)
        case "string" if actual is not str:
            hint = "; put it in quotes" if actual in (bool, int, float) else ""
            raise _unexpected("a string", value, hint)
        case "boolean" if actual is not bool:
            raise _unexpected("true or false", value)
        case "int32" | "int64":
            if actual is not int:
                digits = actual is str and value.isdigit()
                raise _unexpected("an integer", value, "; remove the quotes" if digits else "")
            if value.bit_length() >= int(type_[3:]) and value != -(1 << int(type_[3:]) - 1):
                raise _FieldError(f"does not fit in {type_[3:]} bits")
        case "intOrString" if actual not in (int, str):
            raise _unexpected("an integer or a string", value)
        case "time":
            if actual is str:
                # Go also takes an hour of one digit, and a comma before the fraction.
                value = re.sub(r"T(?=[0-9]:)", "T0", value).replace(",", ".")
            try:
                msgspec.convert(value, _Time)
            except msgspec.ValidationError:
                raise _FieldError("expected a time such as 2026-01-31T12:00:00Z") from None
        case "any":
            return _opaque(value)
    return value


def _opaque(value: Any, *steps: str) -> Any:
    """Return a value that is kept unread, once it is known to be JSON of a bounded depth."""
    try:
        check_depth([value])
        msgspec.json.encode(value)
    except UserError:
        raise _FieldError(TOO_DEEP, *steps) from None
    except UnicodeEncodeError:
        raise _FieldError("holds half of a surrogate pair", *steps) from None
    return value


def _quantity(value: Any) -> str:
    if type(value) not in (str, int, float):
        raise _unexpected("a quantity", value)
    text = str(value).strip()
    try:
        parse_milli(text)
    except ValueError:
        if _NO_NUMBER.fullmatch(text):
            raise _FieldError(f"{quoted(text)} has no number", flaw=_Flaw.NO_NUMBER) from None
        problem = f"{quoted(text)} is not a quantity, such as 500m, 2 or 1.5Gi."
        raise _FieldError(problem + _meant_quantity(text)) from None
    return text


def _meant_quantity(text: str) -> str:
    unit = text.lstrip("0123456789.")
    number, unit = text.removesuffix(unit), unit.strip().casefold().removesuffix("b")
    # "m" is left to the last, since "512MB" is not about thousandths.
    meant = [known for known in reversed(_UNITS) if known.casefold() == unit]
    return f' Did you mean "{number}{meant[0]}"?' if number and meant else ""


def _unexpected(wanted: str, value: object, hint: str = "") -> _FieldError:
    return _FieldError(f"expected {wanted}, got {_WORDS.get(type(value), 'nothing')}{hint}")


def spell_path(steps: Steps) -> str:
    """Return a field's path as text, such as `spec.containers[0].name`."""
    parts = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)
    return "".join(parts).removeprefix(".")


def _typo_of(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is, or nearly is."""
    by_folded = {name.casefold(): name for name in known}
    closest = get_close_matches(word[:80].casefold(), by_folded, n=1, cutoff=_TYPO_CUTOFF)
    return by_folded[closest[0]] if closest else None


def _advice_on(field: str, holder: str, kind: str, steps: Steps) -> str:
    """Return advice on an unknown field of the type `holder`, at `steps` in a `kind`."""
    fields = types()[holder]
    if advice := _where_it_belongs(field, kind, steps) + did_you_mean(field[:80], fields):
        return advice
    if (meant := _typo_of(field, PLACEMENT)) and (parent := _likeliest_parent(meant, kind, steps)):
        return f' Did you mean "{meant}", {parent}?'
    return f" The fields here are {', '.join(fields)}." if len(fields) <= _MOST_LISTED else ""


def _where_it_belongs(field: str, kind: str, steps: Steps) -> str:
    parent = _likeliest_parent(field, kind, steps)
    return f" It belongs {parent}." if parent else ""


def _likeliest_parent(field: str, kind: str, steps: Steps) -> str | None:
    names = [step for step in steps if isinstance(step, str)]

    def shared(path: Steps) -> int:
        pairs = zip((step for step in path if isinstance(step, str)), names, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    parents = list(_parents(field, kind, ())) if kind in types() else []
    if field in ("resources", "requests", "limits"):
        # A pod has these too, but a container is nearly always what is meant.
        parents = [h for h in parents if "containers" in h or "initContainers" in h] or parents
    if not parents:
        return None
    parent = list(min(parents, key=lambda path: (-shared(path), len(path))))
    for index, (own, given) in enumerate(zip(parent, steps, strict=False)):
        if isinstance(own, int) and isinstance(given, int):
            parent[index] = given
        elif own != given:
            break
    return f"under {spell_path(parent)}" if parent else "at the top level"


def _parents(field: str, type_: str, path: Steps) -> Iterator[Steps]:
    fields = types()[type_]
    if field in fields:
        yield path
    for name, inner in fields.items():
        item = inner.removeprefix("[]")
        if item in types() and item not in UNREAD and not _is_never_meant(item, path):
            yield from _parents(field, item, (*path, name) if item == inner else (*path, name, 0))


def _is_never_meant(type_: str, path: Steps) -> bool:
    """Return whether it is a volume, or a part that only the cluster writes."""
    written = type_.endswith("Status") and type_ != "NodeStatus"
    return written or type_ in ("ManagedFieldsEntry", "OwnerReference") or "volumes" in path
