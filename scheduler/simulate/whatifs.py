"""Changes to nodes that the user asks to try."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from scheduler.manifests.node_copies import MOST_NEW_NODES
from scheduler.model.errors import UserError
from scheduler.model.node import Node
from scheduler.model.suggest import did_you_mean
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Manifest

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_TAINT = re.compile(
    rf"(?P<node>[^=]+)=(?P<key>(?:[-a-z0-9.]{{1,253}}/)?{_NAME})(?:=(?P<value>{_NAME})?)?"
    r":(?P<effect>.*)",
    re.ASCII,
)


@dataclass(frozen=True)
class WhatIfs:
    """The nodes to drain, lose, taint and copy."""

    drain: Sequence[str] = ()
    #: Labels. A node that has any of them is lost.
    lose: Sequence[tuple[str, str]] = ()
    taints: Sequence[tuple[str, Taint]] = ()
    #: Nodes, each with how many copies of it to add.
    copies: Sequence[tuple[str, int]] = ()

    @classmethod
    def parse(
        cls,
        drain: Sequence[str] = (),
        lose: Sequence[str] = (),
        taint: Sequence[str] = (),
        add_nodes: Sequence[int] = (),
        like: Sequence[str] = (),
    ) -> Self:
        """Return the what-ifs that the command line's words give, or raise `UserError`."""
        if len(add_nodes) != len(like):
            raise UserError("--add-nodes N and --like NODE go together, in pairs")
        for number in add_nodes:
            if not 1 <= number <= MOST_NEW_NODES:
                raise UserError(f"--add-nodes: {number} is not between 1 and {MOST_NEW_NODES}")
        if (total := sum(add_nodes)) > MOST_NEW_NODES:
            raise UserError(f"--add-nodes: {total} nodes in all; the limit is {MOST_NEW_NODES}")
        labels, taints = tuple(map(_label, lose)), tuple(map(_taint, taint))
        return cls(
            tuple(dict.fromkeys(drain)), labels, taints, tuple(zip(like, add_nodes, strict=True))
        )

    @property
    def disrupts(self) -> bool:
        """Whether any of them may evict a pod."""
        return bool(self.drain or self.lose or self.taints)

    def check(self, nodes: Mapping[str, Node]) -> None:
        """Raise `UserError` for a node or label that the cluster does not have."""
        named = [("--drain", name) for name in self.drain]
        named += [("--taint", name) for name, _ in self.taints]
        named += [("--like", name) for name, _ in self.copies]
        for flag, name in named:
            if name not in nodes:
                raise UserError(f'{flag}: there is no node "{name}".{did_you_mean(name, nodes)}')
        for key, value in self.lose:
            values = sorted({node.labels[key] for node in nodes.values() if key in node.labels})
            if not values:
                keys = sorted({each for node in nodes.values() for each in node.labels})
                whole = next((f' Did you mean "{k}"?' for k in keys if k.endswith(f"/{key}")), "")
                guess = whole or did_you_mean(key, keys)
                raise UserError(f'--lose: no node has the label "{key}".{guess}')
            if value not in values:
                some = ", ".join(values[:5]) + (", ..." if len(values) > 5 else "")
                guess = did_you_mean(value, values) or f" Its values are {some}."
                raise UserError(f"--lose: no node has {key}={value}.{guess}")

    def loses(self, node: Node) -> bool:
        """Return whether `--lose` takes the node."""
        return any(node.labels.get(key) == value for key, value in self.lose)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UserError(f'--lose: "{text}" is not of the form KEY=VALUE')
    return key, value


def _taint(text: str) -> tuple[str, Taint]:
    if not (match := _TAINT.fullmatch(text)):
        raise UserError(f'--taint: "{text}" is not of the form NODE=key[=value]:Effect')
    if (effect := match["effect"]) not in _EFFECTS:
        guess = did_you_mean(effect, _EFFECTS) or f" Use one of {', '.join(_EFFECTS)}."
        raise UserError(f'--taint: "{effect}" is not an effect.{guess}')
    return match["node"], Taint(key=match["key"], value=match["value"] or "", effect=effect)


def tainted(node: Manifest, *taints: Taint, cordon: bool = False) -> Manifest:
    """Return the node with these taints, each in place of one with the same key and effect."""
    document, slots = node.load(), {(taint.key, taint.effect) for taint in taints}
    spec = document.setdefault("spec", {})
    spec["taints"] = [t for t in spec.get("taints", ()) if (t["key"], t["effect"]) not in slots]
    spec["taints"] += [{"key": t.key, "value": t.value, "effect": t.effect} for t in taints]
    if cordon:
        spec["unschedulable"] = True
    return Manifest.of(document)
