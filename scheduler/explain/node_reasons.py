"""The reasons that lie in a node itself: its name, labels, taints, resources and host ports."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain

from msgspec.structs import replace

from scheduler.diagnosis.blockers import Blocker, Distance, FailedTerm, Undetailed
from scheduler.diagnosis.taints import blocking, idle, near_miss, spell_miss, spell_taint
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.reason import (
    Reason,
    Rows,
    has,
    label_found,
    pods_found,
    pods_with,
    spell_wanted,
)
from scheduler.model.amounts import spell_amount
from scheduler.model.node_features import NEEDED_FOR
from scheduler.model.pod import ANY_ADDRESS, Pod
from scheduler.model.resources import PODS
from scheduler.model.selectors import NOTHING
from scheduler.model.taints import CORDON, Taints, Tolerations, marks_a_condition
from scheduler.model.wire import Taint
from scheduler.model.words import distinct
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.node_declared_features import UndeclaredFeature
from scheduler.plugins.node_name import NotNodeName
from scheduler.plugins.node_ports import HostPortTaken
from scheduler.plugins.node_resources_fit import Shortage
from scheduler.plugins.node_unschedulable import Cordoned
from scheduler.plugins.taint_toleration import UntoleratedTaint
from scheduler.state.cluster import Cluster
from scheduler.state.nodes import NodeTable
from scheduler.state.vectors import Mask

_CORDONED = Reason("cordoned (unschedulable)", None, "cordoned")


def node_reasons(cluster: Cluster, pod: Pod, blocker: Blocker) -> Iterator[Reason]:
    """Yield the reasons for a blocker of these kinds, and none for any other."""
    nodes, mask = cluster.nodes, blocker.mask
    match blocker.fact:
        case Undetailed(plugin, reason):
            yield Reason(
                f"{plugin}: {reason}" if plugin else reason, None if blocker.everywhere else mask
            )
        case Cordoned():
            yield _CORDONED._replace(mask=mask)
        case UntoleratedTaint():
            yield from _taints(nodes, nodes.version, pod.spec.tolerations)
        case UndeclaredFeature(feature):
            rule = f"the kubelet does not declare {feature}, which {NEEDED_FOR[feature]} needs"
            yield Reason(rule, mask, f"no kubelet support for {feature}")
        case NotNodeName():
            yield _only(nodes, "nodeName", frozenset([pod.node_name]), mask)
        case FailedTerm(_, label, _, wanted) if wanted:
            found = label_found(nodes, wanted.key)
            yield Reason(f"{label} wants {spell_wanted(wanted)}", mask, found=found)
        case FailedTerm(field, _, None):
            yield Reason(f"{field} has no terms", None)
        case FailedTerm(field, label, term) if term and term.labels == NOTHING:
            rule = f"{label} matches no node: {term.problem or 'it is empty'}"
            yield Reason(rule, mask, f"{field} is not valid")
        case FailedTerm(_, label, term) if term and blocker.distance == Distance.NOT_NAMED:
            yield _only(nodes, label, term.only_names or frozenset(), mask)
        case FailedTerm(_, label):
            yield Reason(f"{label} excludes the node by name", mask)
        case Shortage(name, amount):
            yield _shortage(cluster, pod, name, amount, blocker)
        case HostPortTaken(port, conflicts):
            address = "" if port.address == ANY_ADDRESS else f"{port.address}:"
            rule = f"host port {address}{port.port}/{port.protocol} is taken"
            users = pods_with(cluster, conflicts)
            yield Reason(rule, mask, found=pods_found(cluster, "held by", users))


def _only(nodes: NodeTable, label: str, names: frozenset[str], mask: Mask | None) -> Reason:
    rule = f"{label} allows only node {distinct(names)}"
    if not nodes.named(names).any():
        rule = f"{rule}, which does not exist" if names else f"{label} names two different nodes"
    return Reason(rule, mask, f"{label} names a missing node")


@lru_cache(maxsize=64)
def _taints(nodes: NodeTable, _version: int, tolerations: Tolerations) -> list[Reason]:
    """Return a reason for each taint. It is kept, since many pods have the same tolerations."""
    reasons = []
    in_use = set(chain(*nodes.taints.values))
    forbidding, unused = set(blocking(in_use, tolerations)), idle(tolerations, in_use)
    sets_with: dict[Taint, list[Taints]] = {}
    for taints in nodes.taints.values:
        for taint in forbidding.intersection(taints):
            # An autoscaler gives its taint the time as a value, which would make each node unlike.
            stamped = taint.value.isdigit() and marks_a_condition(taint)
            sets_with.setdefault(replace(taint, value="") if stamped else taint, []).append(taints)
    for taint in sorted(sets_with, key=spell_taint):
        mask = nodes.taints.among(sets_with[taint])
        if taint == CORDON:
            # A cordon brings this taint with it, and the two are one reason.
            reasons.append(_CORDONED._replace(mask=mask & nodes.cordoned))
            mask &= ~nodes.cordoned
        reason = Reason(f"untolerated taint {spell_taint(taint)}", mask)
        if miss := near_miss(taint, unused) or near_miss(taint, tolerations):
            cause = f"{reason.rule}, which a toleration nearly matches"
            found = partial(_always, f"the toleration has {spell_miss(miss, taint)}")
            reason = reason._replace(cause=cause * (miss.toleration in unused), found=found)
        reasons.append(reason)
    return reasons


def _always(words: str, _: Rows) -> str:
    return words


def _shortage(cluster: Cluster, pod: Pod, name: str, need: int, blocker: Blocker) -> Reason:
    resource, mask = cluster.resources[name], blocker.mask
    held = resource.free - cluster.room(name, cluster.standing(pod))
    free, allocatable = resource.free - held, resource.allocatable

    def offered(rows: Rows) -> str:
        least, most = (spell_amount(name, pick(allocatable[list(rows)])) for pick in (min, max))
        return least if least == most else f"{least} to {most}"

    def full(rows: Rows) -> str:
        most = free[list(rows)].max()
        best = "" if free[list(rows)].min() == most else "at best "
        kept = ", with room kept for nominated pods" if held[list(rows)].any() else ""
        short = spell_amount(name, need - most)
        return f"{best}{spell_amount(name, max(most, 0))} free, {short} short{kept}"

    def too_small(rows: Rows) -> str:
        return f"too small even if empty, {has(rows)} {offered(rows)}"

    def none(rows: Rows) -> str:
        others = {
            *dict(cluster.nodes.by_row[rows[0]].allocatable),
            *cluster.table(DeviceTable).serving,
        }
        alike = [] if cluster.resources[name].nodes else typos_for(name, others)
        return f"{has(rows)} none" + (f", but {alike[0]}" if alike else "")

    if name == PODS:
        return Reason("too many pods", mask, found=lambda r: f"{has(r)} a limit of {offered(r)}")
    rule = f"insufficient {name} (needs {spell_amount(name, need)})"
    if not blocker.lasting:
        return Reason(rule, mask, f"insufficient {name}", full)
    if blocker.distance == Distance.TOO_SMALL:
        return Reason(rule, mask, f"needs more {name} than the node has", too_small)
    return Reason(rule, mask, f"no {name}", none)
