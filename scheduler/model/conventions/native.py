"""Kubernetes' own gangs, from 1.36: `spec.schedulingGroup`, and a `scheduling.k8s.io` PodGroup."""

from typing import Literal

import msgspec

from scheduler.model import wire
from scheduler.model.conventions import decoding
from scheduler.model.groups import Convention, Disruption, GroupKey, Membership, PodGroup
from scheduler.model.topology import Topology

API = "scheduling.k8s.io"
#: As 1.37 serves it, and as 1.36 does.
API_VERSION, OLDER_VERSION = f"{API}/v1beta1", f"{API}/v1alpha2"

CONVENTION = Convention(API, "spec.schedulingGroup.podGroupName")


class _Gang(wire.Wire, frozen=True):
    """A GangSchedulingPolicy."""

    min_count: int


class _Policy(wire.Wire, frozen=True):
    """A PodGroupSchedulingPolicy, of which exactly one field is set."""

    basic: wire.Wire | None = None
    gang: _Gang | None = None


class _TopologyConstraint(wire.Wire, frozen=True):
    """A TopologyConstraint."""

    key: str


class _Constraints(wire.Wire, frozen=True):
    """A PodGroupSchedulingConstraints."""

    topology: tuple[_TopologyConstraint, ...] = ()


class _DisruptionMode(wire.Wire, frozen=True):
    """A DisruptionMode of 1.37, of which exactly one field is set."""

    single: wire.Wire | None = None
    all: wire.Wire | None = None


class GroupSpec(wire.Wire, frozen=True):
    """A PodGroup's `spec`, in either version."""

    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints | None = None
    disruption_mode: Literal["Pod", "PodGroup"] | _DisruptionMode | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    parent_composite_pod_group_name: str | None = None
    resource_claims: tuple[wire.Named, ...] = ()


def membership_of(pod: wire.ObjectMeta, spec: wire.MemberSpec) -> Membership | None:
    """Return what a pod's spec says, or None if it names no PodGroup."""
    if not (spec.scheduling_group and (name := spec.scheduling_group.pod_group_name)):
        return None
    key, may_preempt = GroupKey(pod.namespace, name, API), spec.preemption_policy != "Never"
    return Membership(key, CONVENTION, priority=spec.priority, may_preempt=may_preempt)


def decode_pod_group(data: bytes | msgspec.Raw) -> PodGroup:
    """Read a PodGroup's terms from its JSON."""
    return decoding.decode_terms(data, API, GroupSpec, _terms)


def _terms(key: GroupKey, spec: GroupSpec) -> PodGroup:
    policy, mode = spec.scheduling_policy, spec.disruption_mode
    whole = mode.all is not None if isinstance(mode, _DisruptionMode) else mode == "PodGroup"
    rules = spec.scheduling_constraints.topology if spec.scheduling_constraints else ()
    unevaluated = {
        "spec.parentCompositePodGroupName": spec.parent_composite_pod_group_name,
        "spec.resourceClaims": spec.resource_claims,
        "spec.schedulingPolicy, which is neither basic nor gang": policy == _Policy(),
        "spec.schedulingConstraints.topology past the first key": rules[1:],
    }
    # Another scheduler may place its members all the same, so the rest still counts for victims.
    fields = ", ".join(field for field, given in unevaluated.items() if given)
    return PodGroup(
        key,
        decoding.minimum(policy.gang.min_count if policy.gang else 1, "minCount"),
        topology=Topology(decoding.node_label(rules[0].key, "its topology")) if rules else None,
        disruption=Disruption.ALL if whole else Disruption.SINGLE,
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never" if spec.preemption_policy else None,
        problem=fields and f"Berth does not evaluate its PodGroup's {fields}",
    )
