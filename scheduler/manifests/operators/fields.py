"""Reading typed values out of a custom resource, which no schema has checked."""

from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

from scheduler.model.text import printable
from scheduler.snapshot.objects import Json

_T = TypeVar("_T")
_WORDS = {str: "a string", bool: "true or false", int: "an integer", list: "a list"}


class CannotJudgeError(Exception):
    """The resource is malformed, or asks for what no workload can stand for. The text says why."""


class Fields:
    """A mapping in a custom resource, with its path for messages."""

    def __init__(self, values: Any, path: str) -> None:
        if type(values) is not dict:
            raise CannotJudgeError(printable(f"{path}: expected a mapping"))
        self.values: Json = values
        self.path = path

    def get(self, path: str, kind: type[_T], default: _T | None = None) -> _T:
        """Return the value at a path such as `a.b`. With no default, it is required."""
        above, _, last = path.rpartition(".")
        value = self.at(above).values.get(last)
        if (value := default if value is None else value) is None:
            self.refuse(path, "is required")
        if type(value) is not kind:
            self.refuse(path, f"expected {_WORDS.get(kind, 'a mapping')}")
        return value

    def at(self, path: str) -> "Fields":
        """Return the mapping at a path, which is empty if it is not there."""
        return Fields(self.get(path, dict, {}), f"{self.path}.{path}") if path else self

    def each(self, path: str) -> Iterator["Fields"]:
        """Yield the mappings in the list at a path, if it is there."""
        for index, item in enumerate(self.get(path, list, [])):
            yield Fields(item, f"{self.path}.{path}[{index}]")

    def has(self, path: str) -> bool:
        """Return whether a field is set."""
        above, _, last = path.rpartition(".")
        return self.at(above).values.get(last) is not None

    def count(self, path: str, default: int) -> int:
        """Return a number of pods or replicas."""
        if not 0 <= (count := self.get(path, int, default)) < 2**31:
            self.refuse(path, "must not be negative" if count < 0 else "does not fit in 32 bits")
        return count

    def flag(self, path: str) -> bool:
        """Return a boolean, which is false if it is not set."""
        return self.get(path, bool, False)

    def text(self, path: str) -> str:
        """Return a string, which is empty if it is not set."""
        return self.get(path, str, "")

    def strings(self, path: str) -> dict[str, str]:
        """Return a copy of some labels or annotations."""
        found = {k: "" if v is None else v for k, v in self.at(path).values.items()}
        for key in (key for key in found if type(found[key]) is not str):
            self.refuse(f"{path}.{str(key)[:80]}", "expected a string; put it in quotes")
        return found

    def refuse(self, path: str, problem: str) -> NoReturn:
        """Give up on the resource, for what is wrong with a field."""
        raise CannotJudgeError(printable(f"{self.path}.{path}: {problem}"))

    def refuse_scheduling(self) -> None:
        """Give up on the resource if this spec has `scheduling`. Even an empty one makes a gang."""
        if self.has("scheduling"):
            self.refuse("scheduling", "Berth does not work out the PodGroups that it asks for")

    def refuse_set(self, path: str, problem: str) -> None:
        """Give up on the resource if a field is set, and not empty."""
        above, _, last = path.rpartition(".")
        if self.at(above).values.get(last):
            self.refuse(path, problem)
