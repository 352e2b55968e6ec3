"""The objects of one kind that a third-party plugin watches."""

from collections.abc import Iterator, Mapping
from typing import Any

from scheduler.model.errors import PluginError
from scheduler.model.kind import CustomObject, Kind
from scheduler.state.changes import CustomObjectChange


class CustomObjects(Mapping[str, Any]):
    """The specs of one kind's objects, by key.

    Reading one that does not match its type fails, since to leave it out could lift a rule. A loop
    passes over such objects where tenants write them, or one tenant could stop everyone's pods.
    """

    def __init__(self, kind: Kind[object]) -> None:
        self._kind = kind
        self._records: dict[str, CustomObject] = {}

    def __getitem__(self, key: str) -> Any:
        if (record := self._records[key]).problem:
            raise PluginError(f"one of the {self._kind.plural} does not match the plugin's type")
        return record.spec

    def __iter__(self) -> Iterator[str]:
        skips = self._kind.namespaced
        return (key for key, record in self._records.items() if not (skips and record.problem))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def set(self, record: CustomObject, *, exists: bool) -> CustomObjectChange:
        """Add, replace or delete an object, and return the change."""
        old = self._records.pop(record.key, None)
        if exists:
            self._records[record.key] = record
        return CustomObjectChange(old, record if exists else None)
