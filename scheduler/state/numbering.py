"""Small numbers for things, so that they can index arrays."""

from collections.abc import Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)


class Numbering(Generic[_T]):
    """A value keeps its number for as long as anything holds it. Freed numbers are used again."""

    def __init__(self) -> None:
        self.numbers: dict[_T, int] = {}
        #: By number. A freed number still shows its last value.
        self.values: list[_T] = []
        self._holders: list[int] = []
        self._free: list[int] = []

    def acquire(self, value: _T) -> int:
        number = self.numbers.get(value)
        if number is None:
            if self._free:
                number = self._free.pop()
                self.values[number] = value
            else:
                number = len(self.values)
                self.values.append(value)
                self._holders.append(0)
            self.numbers[value] = number
        self._holders[number] += 1
        return number

    def release(self, number: int) -> None:
        self._holders[number] -= 1
        if not self._holders[number]:
            del self.numbers[self.values[number]]
            self._free.append(number)
