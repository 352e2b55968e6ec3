"""Errors and notices that name a field of a configuration or manifest."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

from scheduler.model.errors import UserError
from scheduler.model.text import printable


def quoted(text: str) -> str:
    """Return the text in double quotes, cut to 80 characters."""
    return f'"{text}"' if len(text) <= 80 else f'"{text[:80]}..."'


@dataclass(frozen=True, slots=True)
class FieldPath:
    """The location of a field in a file, such as `path / "profiles" / 0`, or a flag."""

    source: str
    path: str = ""
    #: One list, shared by every place derived from this one.
    notices: list[str] = field(default_factory=list)

    def __truediv__(self, step: str | int) -> Self:
        suffix = f"[{step}]" if isinstance(step, int) else f".{step}"
        return replace(self, path=(self.path + suffix).removeprefix("."))

    def refuse(self, problem: str, error: type[UserError] = UserError) -> NoReturn:
        """Raise `error` with a message that names this field."""
        raise error(self._line(problem)) from None

    def notice(self, remark: str) -> None:
        """Add a warning about this field to `notices`."""
        self.notices.append(self._line(remark))

    def refuse_repeats(self, items: Iterable[Hashable]) -> None:
        """Refuse the first entry of this list that repeats an earlier one."""
        first: dict[Hashable, int] = {}
        for index, item in enumerate(items):
            if first.setdefault(item, index) != index:
                (self / index).refuse(f"{quoted(str(item))} is already entry {first[item]}")

    def _line(self, text: str) -> str:
        return printable(": ".join(filter(None, (self.source, self.path, text))))
