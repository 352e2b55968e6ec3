"""Each plugin's args: their schema, their checks, and what they set in a profile."""

from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from scheduler.config.schema import Count, Duration, Int32, Positive, UpTo100
from scheduler.framework import configuration as settings
from scheduler.framework.configuration import Profile
from scheduler.model import wire
from scheduler.model.affinity import NodeAffinity, SpreadConstraint
from scheduler.model.field_path import Place, quoted
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, is_extended
from scheduler.model.selectors import NodeTerm
from scheduler.model.suggest import did_you_mean
from scheduler.model.syntax import check_qualified_name, is_qualified_name, seconds
from scheduler.model.wire import Wire

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Args(Wire, frozen=True):
    """The base of all args, and the schema for a plugin that takes none."""

    api_version: str = ""
    kind: str = ""

    def apply(self, profile: Profile, place: Place) -> Profile:
        """Check what the types cannot, and return the profile with these args in force."""
        return profile


class Resource(Wire, frozen=True):
    name: str
    #: Zero stands for 1.
    weight: UpTo100 = 0


def _notice_unscored(resources: tuple[Resource, ...], place: Place) -> None:
    native = (CPU, MEMORY, EPHEMERAL_STORAGE)
    for index, resource in enumerate(resources):
        name = resource.name
        if not (name in native or "/" in name or name.startswith(("hugepages-", "attachable-"))):
            (place / index / "name").notice(
                f"{quoted(name)} has no effect: pods cannot request such a resource."
                + did_you_mean(name, native)
            )


class ShapePoint(Wire, frozen=True):
    utilization: UpTo100 = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class Ratio(Wire, frozen=True):
    shape: tuple[ShapePoint, ...] = ()


class ScoringStrategy(Wire, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[Resource, ...] = ()
    requested_to_capacity_ratio: Ratio | None = None

    def shape(self, place: Place) -> tuple[tuple[int, int], ...]:
        place /= "requestedToCapacityRatio"
        ratio, used = self.requested_to_capacity_ratio, self.type == "RequestedToCapacityRatio"
        if ratio is None and not used:
            return ()
        if ratio is None or not ratio.shape:
            (place / "shape").refuse("needs at least one point")
        for index, (before, point) in enumerate(pairwise(ratio.shape), 1):
            if point.utilization <= before.utilization:
                (place / "shape" / index / "utilization").refuse(
                    f"must be greater than that of the point before, {before.utilization}"
                )
        if not used:
            place.notice(f"has no effect while type is {self.type}")
            return ()
        return tuple((point.utilization, point.score) for point in ratio.shape)


class NodeResourcesFitArgs(Args, frozen=True):
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()

    def apply(self, profile: Profile, place: Place) -> Profile:
        for index, name in enumerate(self.ignored_resources):
            at = place / "ignoredResources" / index
            check_qualified_name(name, at)
            if not is_extended(name):
                at.notice(f"{quoted(name)} has no effect: only extended resources can be ignored")
        for index, group in enumerate(self.ignored_resource_groups):
            at = place / "ignoredResourceGroups" / index
            if "/" in group:
                at.refuse(f'{quoted(group)} is not a group, which is the part before the "/"')
            check_qualified_name(group, at)
        strategy = self.scoring_strategy
        _notice_unscored(strategy.resources, place / "scoringStrategy" / "resources")
        fit = settings.FitArgs(
            strategy=strategy.type,
            resources=tuple((r.name, r.weight or 1) for r in strategy.resources)
            or profile.fit.resources,
            shape=strategy.shape(place / "scoringStrategy"),
            ignored_resources=frozenset(self.ignored_resources),
            ignored_resource_groups=frozenset(self.ignored_resource_groups),
        )
        return replace(profile, fit=fit)


class NodeResourcesBalancedAllocationArgs(Args, frozen=True):
    resources: tuple[Resource, ...] = ()

    def apply(self, profile: Profile, place: Place) -> Profile:
        place /= "resources"
        names = tuple(resource.name for resource in self.resources)
        place.refuse_repeats(names)
        for index, resource in enumerate(self.resources):
            if resource.weight > 1:
                (place / index / "weight").refuse("must be 1: balance treats resources alike")
        _notice_unscored(self.resources, place)
        return replace(profile, balanced_resources=names or profile.balanced_resources)


class Preference(Wire, frozen=True):
    weight: Int32 = 0
    preference: wire.NodeSelectorTerm = wire.NodeSelectorTerm()


class AddedAffinity(Wire, frozen=True):
    required: wire.NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[Preference, ...] = field(default=(), name=_PREFERRED)


def _node_term(term: wire.NodeSelectorTerm, place: Place) -> NodeTerm:
    for index, expression in enumerate(term.match_expressions):
        at = place / "matchExpressions" / index
        check_qualified_name(expression.key, at / "key")
        operators = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        if expression.operator not in operators:
            (at / "operator").refuse(
                f"{quoted(expression.operator)} is not one of {', '.join(operators)}."
                + did_you_mean(expression.operator, operators)
            )
    parsed = NodeTerm.of(term)
    if parsed.problem:
        step, _, problem = parsed.problem.partition(": ")
        (place / step).refuse(problem)
    return parsed


class NodeAffinityArgs(Args, frozen=True):
    added_affinity: AddedAffinity = AddedAffinity()

    def apply(self, profile: Profile, place: Place) -> Profile:
        place /= "addedAffinity"
        required = None
        if self.added_affinity.required is not None:
            at = place / _REQUIRED / "nodeSelectorTerms"
            terms = self.added_affinity.required.node_selector_terms or ()
            required = tuple(_node_term(term, at / i) for i, term in enumerate(terms))
            if not any(term.match_expressions or term.match_fields for term in terms):
                at.notice("is empty and so matches no node: this profile can place no pod")
        preferred = []
        for index, term in enumerate(self.added_affinity.preferred):
            at = place / _PREFERRED / index
            if term.weight:
                preferred.append((term.weight, _node_term(term.preference, at / "preference")))
            else:
                at.notice("has no effect without a weight")
        return replace(profile, added_affinity=NodeAffinity(required, tuple(preferred)))


class InterPodAffinityArgs(Args, frozen=True):
    hard_pod_affinity_weight: UpTo100 = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def apply(self, profile: Profile, place: Place) -> Profile:
        args = settings.InterPodAffinityArgs(
            self.hard_pod_affinity_weight, self.ignore_preferred_terms_of_existing_pods
        )
        return replace(profile, inter_pod_affinity=args)


class DefaultConstraint(Wire, frozen=True):
    max_skew: Positive
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: Int32 = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    label_selector: wire.LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()

    def resolve(self, place: Place) -> SpreadConstraint:
        check_qualified_name(self.topology_key, place / "topologyKey")
        reason = "the selector comes from each pod's Services and controller"
        if self.label_selector is not None:
            (place / "labelSelector").refuse(f"must not be set: {reason}")
        if self.match_label_keys:
            (place / "matchLabelKeys").notice(f"has no effect: {reason}")
        return SpreadConstraint(
            topology_key=self.topology_key,
            max_skew=self.max_skew,
            hard=self.when_unsatisfiable == "DoNotSchedule",
            min_domains=max(self.min_domains, 1),
            honor_node_affinity=self.node_affinity_policy == "Honor",
            honor_taints=self.node_taints_policy == "Honor",
        )


class PodTopologySpreadArgs(Args, frozen=True):
    defaulting_type: Literal["", "System", "List"] = ""
    default_constraints: tuple[DefaultConstraint, ...] = ()

    def apply(self, profile: Profile, place: Place) -> Profile:
        listed = self.default_constraints
        if self.defaulting_type != "List":
            if listed:
                (place / "defaultingType").refuse("must be List when defaultConstraints are given")
            return profile
        place /= "defaultConstraints"
        place.refuse_repeats(f"{c.topology_key} with {c.when_unsatisfiable}" for c in listed)
        constraints = tuple(c.resolve(place / index) for index, c in enumerate(listed))
        return replace(profile, spread=settings.SpreadArgs(constraints, system_defaulted=False))


class DefaultPreemptionArgs(Args, frozen=True):
    min_candidate_nodes_percentage: UpTo100 = 10
    min_candidate_nodes_absolute: Count = 100
    #: Berth's own.
    pod_disruption_budgets: Literal["BestEffort", "Strict"] = "BestEffort"
    max_grace_period_seconds: Positive = settings.MAX_GRACE_PERIOD

    def apply(self, profile: Profile, place: Place) -> Profile:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            place.refuse("minCandidateNodesPercentage and minCandidateNodesAbsolute are both 0")
        if (self.min_candidate_nodes_percentage, self.min_candidate_nodes_absolute) != (10, 100):
            place.notice("the minimum of candidate nodes has no effect: every node is considered")
        strict = self.pod_disruption_budgets == "Strict"
        return replace(
            profile, strict_budgets=strict, max_grace_period=self.max_grace_period_seconds
        )


class VolumeBindingArgs(Args, frozen=True):
    bind_timeout_seconds: Count = 600
    shape: tuple[ShapePoint, ...] = ()

    def apply(self, profile: Profile, place: Place) -> Profile:
        if self.shape:
            (place / "shape").notice("has no effect: Berth does not score storage capacity")
        return replace(profile, bind_timeout=float(self.bind_timeout_seconds))


class DynamicResourcesArgs(Args, frozen=True):
    filter_timeout: Duration = "10s"

    def apply(self, profile: Profile, place: Place) -> Profile:
        if seconds(self.filter_timeout, place / "filterTimeout") < 0:
            (place / "filterTimeout").refuse("must not be negative")
        return profile


class KubeletRejectionsArgs(Args, frozen=True):
    threshold: Positive = settings.RejectionArgs().threshold
    avoid_seconds: Positive = settings.RejectionArgs().avoid_seconds

    def apply(self, profile: Profile, place: Place) -> Profile:
        args = settings.RejectionArgs(self.threshold, self.avoid_seconds)
        return replace(profile, kubelet_rejections=args)


class AcceleratorPackingArgs(Args, frozen=True):
    resources: tuple[str, ...] = settings.ACCELERATORS

    def apply(self, profile: Profile, place: Place) -> Profile:
        place /= "resources"
        if not self.resources:
            place.refuse("needs at least one name; to pack nothing, disable AcceleratorPacking")
        place.refuse_repeats(self.resources)
        for index, pattern in enumerate(self.resources):
            example = pattern.replace("*", "x")
            if not (is_extended(example) and is_qualified_name(example)):
                (place / index).refuse(
                    f"{quoted(pattern)} is not the name of an extended resource, such as "
                    "nvidia.com/gpu, or a pattern, such as nvidia.com/mig-*"
                )
        return replace(profile, accelerators=self.resources)


class GangSchedulingArgs(Args, frozen=True):
    reserve_after_seconds: Count = settings.GangArgs().reserve_after
    reserve_for_seconds: Count = settings.GangArgs().reserve_for
    reserve_idle_seconds: Positive = settings.GangArgs().reserve_idle
    schedule_timeout_seconds: Positive = settings.GangArgs().timeout
    topology_keys: tuple[str, ...] = settings.GangArgs().topology_keys

    def apply(self, profile: Profile, place: Place) -> Profile:
        (place / "topologyKeys").refuse_repeats(self.topology_keys)
        for index, key in enumerate(self.topology_keys):
            check_qualified_name(key, place / "topologyKeys" / index)
        args = settings.GangArgs(
            self.reserve_after_seconds,
            self.reserve_for_seconds,
            self.reserve_idle_seconds,
            self.schedule_timeout_seconds,
            self.topology_keys,
        )
        return replace(profile, gang_args=args)
