"""A plugin's types: what a snapshot keeps of an object, and which args are typos."""

import json
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from msgspec import Meta, Struct, defstruct

from berth_scheduler import Kind
from scheduler.config.strict import decode
from scheduler.model.errors import UserError
from scheduler.model.field_path import FieldPath
from scheduler.snapshot.kinds import stored_as
from scheduler.snapshot.pruning import prune


class Feed(Struct):
    watts: int = 0


@dataclass
class DataFeed:
    watts: int = 0


class DictFeed(TypedDict):
    watts: int


class Mains(Feed, tag=True):
    pass


class Solar(Struct, tag=True):
    panels: int = 0


class Tree(Feed):
    children: list["Tree"] = []


TYPES = {
    "a struct": (Feed, lambda feed: feed),
    "a dataclass": (DataFeed, lambda feed: feed),
    "a TypedDict": (DictFeed, lambda feed: feed),
    "a dict of structs": (dict[str, Feed], lambda feed: {"a": feed}),
    "lists in a list": (list[list[Feed]], lambda feed: [[feed]]),
    "a fixed tuple": (tuple[int, Feed], lambda feed: [1, feed]),
    "a union": (Feed | int | None, lambda feed: feed),
    "a tagged union": (Solar | Mains, lambda feed: feed | {"type": "Mains"}),
    "with a description": (Annotated[Feed, Meta(description="x")] | None, lambda feed: feed),
    "a recursive struct": (Tree, lambda feed: {"children": [{"children": [feed]}]}),
}
each_type = pytest.mark.parametrize(("type_", "holding"), TYPES.values(), ids=TYPES)


@each_type
def test_a_snapshot_keeps_all_that_is_declared_and_nothing_else(type_, holding):
    kind = Kind("example.com/v1", "Rack", "racks", spec=defstruct("Spec", [("power", type_)]))
    spec = {"power": holding({"watts": 7, "password": "hunter2"})}
    whole = json.dumps({"metadata": {"name": "a"}, "spec": spec}).encode()
    pruned = prune(stored_as(kind), whole, (kind,))
    assert b"hunter2" not in pruned
    assert kind.decode(pruned).spec == kind.decode(whole).spec
    assert "7" in repr(kind.decode(pruned).spec)


@each_type
def test_a_typo_in_args_is_refused_wherever_it_is(type_, holding):
    args = defstruct("Args", [("power", type_)])
    assert "7" in repr(decode({"power": holding({"watts": 7})}, args, FieldPath("")))
    with pytest.raises(UserError, match=r'^power.*wats: unknown field. Did you mean "watts"'):
        decode({"power": holding({"wats": 7})}, args, FieldPath(""))


def test_args_may_have_several_lines_and_null():
    args = defstruct("Args", [("text", str), ("most", int | None, 5)])
    assert decode({"text": "a\nb", "most": None}, args, FieldPath("")) == args("a\nb", None)
