"""Each taint, with its nodes, who tolerates it, and what its nodes' annotations say of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.workloads import WorkloadInfo
from scheduler.model.suggest import did_you_mean
from scheduler.model.taints import guards_control_plane, marks_a_condition, tolerates
from scheduler.model.wire import Taint, Toleration
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.values import annotation

TAINTS = "berth/taints"


class TaintNote(msgspec.Struct, frozen=True):
    """What a node's `berth/taints` annotation says of one taint."""

    owner: str | None = None
    reason: str | None = None
    expires: str | None = None

    def deadline(self) -> float:
        """Return when it expires, or raise ValueError. A date lasts to its end, in UTC."""
        if self.expires is None:
            return float("inf")
        try:
            moment = datetime.combine(date.fromisoformat(self.expires), time.max)
        except ValueError:
            moment = datetime.fromisoformat(self.expires)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class TaintEntry(NamedTuple):
    """One taint of the inventory. One whose nodes have different notes has an entry for each."""

    taint: Taint
    note: TaintNote
    nodes: tuple[str, ...]
    #: Those that name the taint's key come before those that tolerate any.
    tolerated_by: tuple[Ref, ...]


def take_inventory(facts: ClusterFacts, workloads: Sequence[WorkloadInfo]) -> list[TaintEntry]:
    """Return every taint: those of pools, then the control plane's, then nodes' conditions."""
    holders: defaultdict[str, defaultdict[Toleration, list[Ref]]]
    holders = defaultdict(lambda: defaultdict(list))
    for workload in workloads:
        for toleration in workload.pod.spec.tolerations:
            holders[toleration.key][toleration].append(workload.ref)

    def tolerating(taint: Taint) -> Iterator[Ref]:
        for key in (taint.key, ""):
            yield from sorted(
                ref for t, refs in holders[key].items() if tolerates(t, taint) for ref in refs
            )

    entries = [
        TaintEntry(taint, note, tuple(sorted(names)), tuple(dict.fromkeys(tolerating(taint))))
        for (taint, note), names in _nodes_by_note(facts).items()
    ]
    return sorted(entries, key=_order)


def _nodes_by_note(facts: ClusterFacts) -> dict[tuple[Taint, TaintNote], list[str]]:
    names = defaultdict(list)
    for node in facts.nodes.by_row.values():
        notes: dict[str, TaintNote] = {}
        if node.taints:
            with suppress(ValueError):  # It is a finding of its own.
                manifest = facts.view.snapshot.get(Ref("Node", "", node.name))
                notes = parse_notes(annotation(manifest, TAINTS))
        for taint in node.taints:
            names[taint, notes.get(taint.key, TaintNote())].append(node.name)
    return names


def _order(entry: TaintEntry) -> tuple[object, ...]:
    taint = entry.taint
    return marks_a_condition(taint), guards_control_plane(taint), astuple(taint), entry.nodes


@lru_cache(maxsize=256)
def parse_notes(text: str) -> dict[str, TaintNote]:
    """Return the notes by their taint's key, or raise ValueError with a message for the author."""
    try:
        entries = msgspec.json.decode(text or "{}", type=dict[str, dict[str, str | None]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not a JSON object of notes by taint key ({error})") from None
    return {key: _note(key, fields) for key, fields in entries.items()}


def _note(key: str, fields: dict[str, str | None]) -> TaintNote:
    known = TaintNote.__struct_fields__
    for field in fields:
        if field not in known:
            raise ValueError(f'{key} has the unknown field "{field}".{did_you_mean(field, known)}')
    note = TaintNote(**fields)
    try:
        note.deadline()
    except ValueError:
        raise ValueError(f'{key} expires at "{note.expires}", which is not a date') from None
    return note
