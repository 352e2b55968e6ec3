"""YAML as kubectl types it. It yields only what JSON can hold: dates and `1:30` stay text.

Values are built straight from the parser's events. PyYAML's own loader would first build a graph
of the whole document, which for a large List takes gigabytes, and has no limits.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import yaml

from scheduler.model.errors import UserError
from scheduler.model.plain import MAX_DEPTH, TOO_DEEP, ReadOptions, Repeated, number

# Arbitrary. Aliases may add this many values, or more in step with the length of the text.
_MAX_ALIASED_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 64
_ITEMS_PER_REPORT = 500

_TAG = "tag:yaml.org,2002:"
_BOOLEANS = dict.fromkeys(("y", "yes", "on", "true"), True) | dict.fromkeys(
    ("n", "no", "off", "false"), False
)
_PLAIN_SCALAR = re.compile(
    "(?P<null>~|null|Null|NULL|)"
    f"|(?P<bool>{'|'.join(f'{w}|{w.title()}|{w.upper()}' for w in _BOOLEANS)})"
    "|(?P<int>[-+]?(?:0x[0-9a-fA-F_]+|0o?[0-7_]+|0b[01_]+|0|[1-9][0-9_]{0,30}))"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]{1,2})?)"
)
# Go takes a longer run of digits for a string, or for a number that no field can hold.
_LONGEST_NUMBER = 80


def _integer(text: str) -> int:
    digits = text.replace("_", "")
    return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)


_SCALARS: dict[str, Callable[[str], object]] = {
    "str": str,
    "binary": str,
    "merge": str,
    "timestamp": str,
    "null": lambda _: None,
    "bool": lambda text: _BOOLEANS[text.lower()],
    "int": _integer,
    "float": lambda text: number(text.replace("_", "")),
}


@lru_cache(maxsize=1 << 12)
def _plain_scalar(text: str) -> object:
    """Return the null, boolean, number or string that an unquoted scalar stands for."""
    if match := _PLAIN_SCALAR.fullmatch(text):
        with suppress(ValueError):
            return _SCALARS[match.lastgroup or "str"](text)
    return text


def parse_yaml(text: str, reading: ReadOptions) -> list[Any]:
    """Return the documents in the text. Raises UserError, which names the line at fault."""
    try:
        return _Builder(text, reading).documents()
    except yaml.MarkedYAMLError as error:
        raise UserError(_describe(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise UserError(f"line {line}: {error.reason}") from None


class _Anchored:
    """The value of a YAML anchor."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The size and the depth that each alias of it adds."""
        return _measure(self.value)


class _Builder:
    """Builds values from the parser's events, within limits on depth and on aliases."""

    def __init__(self, text: str, reading: ReadOptions) -> None:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._length = len(text)
        self._reading = reading
        #: None for one whose value is still being read.
        self._anchors: dict[str, _Anchored | None] = {}
        self._aliased = 0
        self._most_aliased = _MAX_ALIASED_VALUES + len(text) // 4

    def documents(self) -> list[Any]:
        """Return the value of each document."""
        documents = []
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                documents.append(self._value(self._next(), 0))
                self._report_progress(len(documents), event)
        return documents

    def _value(self, event: Any, depth: int, *, pack: bool = False) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = None
        if type(event) is yaml.ScalarEvent:
            value = _scalar(event, any_tag=self._reading.as_kubectl)
        elif depth >= MAX_DEPTH:
            raise _error_at(event, TOO_DEEP)
        elif (
            event.tag not in (None, "!", _TAG + "map", _TAG + "seq")
            and not self._reading.as_kubectl
        ):
            raise _unsupported(event)
        elif type(event) is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = self._sequence(depth + 1, pack and not event.anchor)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            hint = 'to mean a star, write "*" in quotes'
            raise _error_at(event, f"found an undefined alias; {hint}")
        if (anchored := self._anchors[event.anchor]) is None:
            raise _error_at(event, f"the alias *{event.anchor[:40]} contains itself")
        size, height = anchored.extent
        self._aliased += size
        if self._aliased > self._most_aliased:
            raise _error_at(event, f"aliases expand to over {_MAX_ALIASED_VALUES:,} values")
        if depth + height > MAX_DEPTH:
            raise _error_at(event, TOO_DEEP)
        return anchored.value

    def _sequence(self, depth: int, pack: bool) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            item = self._value(event, depth)
            if pack:
                # An item that holds a `Repeated` stays as it is.
                with suppress(TypeError):
                    item = msgspec.Raw(msgspec.json.encode(item))
                self._report_progress(len(items) + 1, event)
            items.append(item)
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if type(key) is not str:
                if type(key) in (dict, list):
                    raise _error_at(event, "a key must be text; is this an unrendered template?")
                key = json.dumps(key)
            pack = depth == 1 and key == "items" and self._reading.pack_items
            value = self._value(self._next(), depth, pack=pack)
            if key == "<<" and not getattr(event, "style", None):
                added = _merged(value, event)
                merged = merged | added if self._reading.as_kubectl else added | merged
                for key in added.keys() & own.keys() if self._reading.as_kubectl else ():
                    _note_repeated_key(own, key, added[key], event)
            elif key not in own:
                own[key] = value
            elif not self._reading.as_kubectl:
                raise _error_at(event, f'the key "{key}" appears twice in one mapping')
            else:
                _note_repeated_key(own, key, value, event)
        return merged | own if merged else own

    def _report_progress(self, count: int, event: Any) -> None:
        if self._reading.progress and not count % _ITEMS_PER_REPORT:
            self._reading.progress(event.start_mark.index, self._length)


def _merged(value: Any, event: Any) -> dict[str, Any]:
    """Return what `<<` adds. Of a list of mappings, the first to have a key gives its value."""
    merged: dict[str, Any] = {}
    for other in value if isinstance(value, list) else [value]:
        if not isinstance(other, dict):
            raise _error_at(event, "<< needs a mapping or a list of mappings")
        merged = other | merged
    return merged


def _note_repeated_key(mapping: dict[str, Any], key: str, value: Any, event: Any) -> None:
    if mapping[key] != value:
        last = value.last if type(value) is Repeated else value
        mapping[key] = Repeated(last, f" (line {event.start_mark.line + 1})")


def _scalar(event: Any, *, any_tag: bool) -> Any:
    text = event.value
    if event.tag in (None, "!"):
        plain = event.tag is None and not event.style and len(text) <= _LONGEST_NUMBER
        return _plain_scalar(text) if plain else text
    kind = event.tag.removeprefix(_TAG)
    if kind not in _SCALARS and not any_tag:
        raise _unsupported(event)
    try:
        return _SCALARS.get(kind, str)(text)
    except (KeyError, ValueError):
        raise _error_at(event, f"the value is not a valid {kind}") from None


def _measure(value: Any) -> tuple[int, int]:
    """Return the count of values in it, a long string counting as several, and their depth."""
    if type(value) is Repeated:
        return _measure(value.last)
    if type(value) not in (dict, list):
        return 1 + (len(value) // _CHARACTERS_PER_VALUE if type(value) is str else 0), 0
    parts = [
        _measure(part) for part in ((*value, *value.values()) if type(value) is dict else value)
    ]
    return 1 + sum(size for size, _ in parts), 1 + max((height for _, height in parts), default=0)


def _unsupported(event: Any) -> UserError:
    return _error_at(event, f"the tag {event.tag.replace(_TAG, '!!')} is not supported")


def _error_at(event: Any, problem: str) -> UserError:
    return UserError(f"line {event.start_mark.line + 1}: {problem}")


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = ", ".join(filter(None, (error.context, error.problem)))
    mark = error.problem_mark
    if mark is None:
        return f"is not valid YAML or JSON: {problem}"
    found = text[mark.index : mark.index + 1]
    if found == "\t":
        problem = "indent with spaces, not tabs"
    elif re.search(r"^\s*//", text[: mark.index][-1000:], re.MULTILINE):
        problem = '"//" does not begin a comment'
    elif "cannot start any token" in problem:
        problem = f'nothing may begin with "{found}" unless it is in quotes'
    elif (space := text.find("\N{NO-BREAK SPACE}", 0, mark.index)) >= 0:
        line = text.count("\n", 0, space) + 1
        problem += f"; line {line} has a no-break space, which YAML does not take for a space"
    elif "scanning an alias" in problem:
        problem += '; to mean a star, write "*" in quotes'
    return f"line {mark.line + 1}, column {mark.column + 1}: is not valid YAML or JSON: {problem}"
