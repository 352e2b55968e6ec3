"""The taints themselves."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduler.audit.conventions import dedicates, is_provider_label
from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.inventory import TAINTS, TaintEntry, parse_notes
from scheduler.audit.wording import some
from scheduler.diagnosis.taints import spell_taint
from scheduler.diagnosis.typos import typo_distance
from scheduler.model.selectors import Selector
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.snapshot.values import annotation

# Both arbitrary.
_MOST_NODES, _MOST_COMMANDS = 20, 3
_FILLER_VALUES = ("", "true", "yes", "present")
#: Azure's documentation has everyone put it on GPU pools.
_VENDORS_TAINT = "sku"
_NAMES_A_POOL = re.compile(r"(pool|group|workload|team|role|purpose|type|tier)\Z", re.IGNORECASE)


def expired(
    facts: ClusterFacts, entries: Sequence[TaintEntry], kubectl: Sequence[str]
) -> Iterator[Finding]:
    """Find taints that are past the date in their note."""
    for taint, note, nodes, _ in entries:
        if note.deadline() < facts.now:
            command = _removal(facts.view.snapshot, taint, nodes, kubectl)
            whose = f" (owner: {note.owner})" if note.owner else ""
            yield Finding(
                Id.TAINT_EXPIRED,
                _ref(taint),
                f"expired on {note.expires}{whose}, but is still on {some(nodes)}",
                f"Give it a later date in {TAINTS}, or remove it"
                + (f": {command}" if command else "."),
                nodes,
            )


def _removal(snapshot: Snapshot, taint: Taint, nodes: Sequence[str], kubectl: Sequence[str]) -> str:
    """Return a command that takes a taint off nodes, or "" if it would be too long to read.

    It leaves alone a node whose taint or note has changed. A node's resourceVersion cannot tell
    that, since every heartbeat changes it.
    """
    if len(nodes) > _MOST_NODES:
        return ""
    alike = defaultdict(list)
    for name in nodes:
        manifest = snapshot.get(Ref("Node", "", name))
        assert manifest
        taints = manifest.load()["spec"]["taints"]
        index = [(each["key"], each["effect"]) for each in taints].index((taint.key, taint.effect))
        note = f"/metadata/annotations/{TAINTS.replace('/', '~1')}"
        patch = [
            {"op": "test", "path": note, "value": annotation(manifest, TAINTS)},
            {"op": "test", "path": f"/spec/taints/{index}", "value": taints[index]},
            {"op": "remove", "path": f"/spec/taints/{index}"},
        ]
        alike[json.dumps(patch, separators=(",", ":"))].append(name)
    commands = [
        shlex.join([*kubectl, "patch", "nodes", *names, "--type=json", "-p", text])
        for text, names in alike.items()
    ]
    return " && ".join(commands) if len(commands) <= _MOST_COMMANDS else ""


def unreadable_notes(snapshot: Snapshot) -> Iterator[Finding]:
    """Find mistakes in `berth/taints`, each once, since a pool's nodes share the annotation."""
    names = defaultdict(list)
    for manifest in snapshot.of_kind("Node"):
        try:
            parse_notes(annotation(manifest, TAINTS))
        except ValueError as error:
            names[str(error)].append(manifest.name)
    for problem, (first, *others) in names.items():
        also = f" Do so on {some(others)} too." if others else ""
        yield Finding(
            Id.BAD_ANNOTATION,
            Ref("Node", "", first),
            f"has a mistake in {TAINTS}: {problem}",
            f"Correct the annotation.{also}",
            (first, *others),
        )


def keys_differ(facts: ClusterFacts) -> Iterator[Finding]:
    """Find pools whose taint and label have different keys, unless a cloud or vendor chose them."""
    selected: defaultdict[str, set[str]] = defaultdict(set)
    for workload in facts.workloads:
        for toleration in workload.pod.spec.tolerations:
            selected[toleration.key].update(r.key for r in workload.requirements)
    for taint, rows in facts.taint_rows.items():
        if not dedicates(taint) or is_provider_label(taint.key) or taint.key == _VENDORS_TAINT:
            continue
        if facts.nodes.label(taint.key).filled[rows].any() or facts.offering(taint.key).any():
            continue
        if label := _pool_label(facts, taint, selected[taint.key]):
            yield Finding(
                Id.POOL_KEYS_DIFFER,
                _ref(taint),
                f"is on the nodes labelled {label}, so a pod must get two different keys right",
                f"Also label them {taint.key}={taint.value}, and select that.",
                tuple(map(facts.name_of, rows)),
            )


def _pool_label(facts: ClusterFacts, taint: Taint, selected_keys: set[str]) -> str | None:
    """Return a label of the whole pool that resembles its taint, or that names just that pool."""
    rows = facts.taint_rows[taint]
    for key, value in sorted(facts.nodes.by_row[int(rows[0])].labels.items()):
        if is_provider_label(key):
            continue
        has_value = taint.value not in _FILLER_VALUES
        mirrors = typo_distance(key, taint.key) or value == (
            taint.value if has_value else taint.key
        )
        if mirrors or key in selected_keys or (has_value and _NAMES_A_POOL.search(key)):
            having = facts.nodes.matching(Selector.of_labels({key: value}))
            if having[rows].all() and (mirrors or having.sum() == len(rows)):
                return f"{key}={value}"
    return None


def _ref(taint: Taint) -> Ref:
    return Ref("Taint", "", spell_taint(taint))
