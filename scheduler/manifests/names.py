"""The API server's rules for names, labels and label selectors."""

import re
from collections.abc import Iterable, Iterator

from scheduler.model.field_path import quoted
from scheduler.snapshot.objects import Json

#: A path within the value that was judged, and what is wrong there.
Problems = Iterator[tuple[str, str]]

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"(?=.{{1,253}}\Z){_DNS_LABEL}(\.{_DNS_LABEL})*")
_WORD = re.compile("[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD_RULE = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'


def within(path: str, problems: Problems) -> Problems:
    for inner, problem in problems:
        yield f"{path}.{inner}" if inner and inner[0] != "[" else path + inner, problem


def entries(holder: Json, field: str) -> Iterable[tuple[str, Json]]:
    """The entries of a list, each with its path."""
    return [(f"{field}[{index}]", entry) for index, entry in enumerate(holder.get(field) or ())]


def name_problems(path: str, name: str, *, dots: bool = True) -> Problems:
    if not _SUBDOMAIN.fullmatch(name) or not (dots or ("." not in name and len(name) <= 63)):
        rule = 'up to 253 lower-case letters, digits, "-" and "."'
        rule = rule if dots else 'up to 63 lower-case letters, digits and "-"'
        yield path, f"{quoted(name)} is not a valid name: {rule}" if name else "is required"


def key_problems(path: str, key: str) -> Problems:
    prefix, slash, word = key.rpartition("/")
    if not _WORD.fullmatch(word) or (slash and not _SUBDOMAIN.fullmatch(prefix)):
        yield (
            path,
            f'{quoted(key)} is not a valid key: an optional domain and "/", then {_WORD_RULE}',
        )


def value_problems(path: str, value: str) -> Problems:
    if value and not _WORD.fullmatch(value):
        yield path, f"{quoted(value)} is not a valid label value: {_WORD_RULE}"


def label_problems(path: str, labels: Json | None) -> Problems:
    for key, value in (labels or {}).items():
        yield from key_problems(path, key)
        yield from value_problems(f"{path}.{key}", value)


def expression_problems(expression: Json, *, any_values: bool = False) -> Problems:
    """An operator of a later version passes."""
    operator, values = expression.get("operator"), expression.get("values") or ()
    yield from key_problems("key", expression.get("key", ""))
    if operator in ("In", "NotIn") and not values:
        yield "values", f"operator {operator} needs at least one value"
    if operator in ("Exists", "DoesNotExist") and values:
        yield "values", f"operator {operator} takes no values"
    if operator in ("Gt", "Lt") and len(values) != 1:
        yield "values", f"operator {operator} needs exactly one value"
    for index, value in enumerate(() if any_values else values):
        yield from value_problems(f"values[{index}]", value)


def selector_problems(path: str, selector: Json | None) -> Problems:
    if selector:
        yield from label_problems(f"{path}.matchLabels", selector.get("matchLabels"))
        for at, expression in entries(selector, "matchExpressions"):
            yield from within(f"{path}.{at}", expression_problems(expression))
