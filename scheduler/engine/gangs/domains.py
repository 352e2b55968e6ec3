"""The rules about domains that hold in one gang's decision, and confining its members to some."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.engine.gangs.domain_room import Room
from scheduler.engine.gangs.domain_search import Domains, DomainSearch, Leanings, Scopes
from scheduler.engine.gangs.followers import is_a_guess
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.layout import Layout, Placer
from scheduler.engine.gangs.min_resources import shares_by_domain
from scheduler.engine.gangs.peers import topology_keys
from scheduler.engine.gangs.roles import Role
from scheduler.framework.domain_rules import DomainRule, rules_of
from scheduler.model.pod import Pod, PodSpec, total_requests
from scheduler.model.topology import domain_word
from scheduler.state.vectors import Vector


class Level(NamedTuple):
    """Rules that a gang would like to meet, which include those that it must."""

    scopes: Scopes
    #: Whether it is one that the gang asks for, with none of the profile's `topologyKeys` in it.
    asked_for: bool


class GangDomains:
    """The rules of a gang's waiting members, from those that it requires to those that it likes."""

    def __init__(
        self, placer: Placer, gang: Gang, roles: Sequence[Role], nominated: Mapping[str, str]
    ) -> None:
        self.placer, self.gang, self.roles, self.nominated = placer, gang, roles, nominated
        cluster = placer.cluster
        #: Those that the members or their PodGroup state, and those of them that are required.
        self.stated: dict[DomainRule, list[int]] = {}
        for index, role in enumerate(roles):
            args = placer.framework_for(role.relaxed).profile.gang_args
            for rule in rules_of(cluster, args, role.relaxed.spec.group):
                if rule.required or rule.label in cluster.nodes.label_keys:
                    self.stated.setdefault(rule, []).append(index)
        self.required = {rule: scope for rule, scope in self.stated.items() if rule.required}
        self._suitability = placer.fresh(self._suitability_by_rule)

    def levels(self) -> Iterator[Level]:
        """Yield the levels, the tightest first. The last is `required`, unless that is empty."""
        keys, everyone = self._default_keys(), range(len(self.roles))
        for base in [self.stated, self.required][: 1 + (self.stated != self.required)]:
            for key in (key for key in keys if not self._is_settled_by(base, key)):
                yield Level({**base, DomainRule(key, required=False): everyone}, asked_for=False)
            if base:
                yield Level(base, asked_for=True)

    def choices(
        self, scopes: Scopes, room: Room, needed: int, most: int, expired: Collection[str] = ()
    ) -> list[Domains]:
        """Return up to `most` ways to meet some rules that have room for `needed` members."""
        roomy = bool(self.stated) and self._expects_more()
        held = self.domains_of(self.nominated, scopes) or {}
        leanings = Leanings(roomy, held, expired, self._suitability() if roomy else {})
        cluster, key = self.placer.cluster, self.gang.key
        return DomainSearch(cluster, key, self.roles, scopes, room, leanings).best(needed, most)

    def domains_of(self, nodes: Mapping[str, str], scopes: Scopes) -> Domains | None:
        """Return the domains that members have on `nodes`, or None if that breaks a rule."""
        cluster, domains = self.placer.cluster, dict[DomainRule, str]()
        for rule, scope in scopes.items():
            names = {nodes.get(pod.uid, "") for i in scope for pod in self.roles[i].members}
            values = {n.labels.get(rule.label) for n in map(cluster.nodes.get, names) if n}
            if values and (home := rule.peers_domain(cluster, self.gang.key)):
                values.add(cluster.nodes.label(rule.label).value_of(home))
            if len(values) > 1 or None in values:
                return None
            if (value := next(iter(values), None)) is not None:
                domains[rule] = value
        return domains

    def confined(self, scopes: Scopes, domains: Domains) -> tuple[Gang, Sequence[Role]]:
        """Return the gang and its roles with members that the filters keep in these domains."""
        if not domains:
            return self.gang, self.roles
        roles = []
        for index, role in enumerate(self.roles):
            labels = {
                (rule.label, value) for rule, value in domains.items() if index in scopes[rule]
            }
            relaxed, *members = _confined([role.relaxed, *role.members], tuple(sorted(labels)))
            roles.append(Role(members, relaxed))
        by_uid = {pod.uid: pod for role in roles for pod in role.members}
        return self.gang._replace(waiting=[by_uid[pod.uid] for pod in self.gang.waiting]), roles

    def how_near(self, layout: Layout) -> str:
        """Return a clause on the first required domain that is too small in a layout, or ""."""
        cluster, gang = self.placer.cluster, self.gang
        for rule, scope in sorted(self.required.items(), key=lambda pair: len(pair[1])):
            members = [pod.uid for index in scope for pod in self.roles[index].members]
            if (held := sum(uid in layout.nodes for uid in members)) == len(members):
                continue
            if rule.label not in cluster.nodes.label_keys:
                return f"it requires one value of the label {rule.label}, which no node has"
            word, whole = domain_word(rule.label), len(members) == len(gang.waiting)
            needed = min(len(members), held + gang.missing - len(layout.nodes))
            whose = (
                "" if whole or not rule.pod_set else f" in {rule.pod_set.pod_set or 'a pod set'}"
            )
            if rule.peers_domain(cluster, gang.key):
                return f"it needs {needed} more{whose}, and the {word} that it runs in holds {held}"
            return f"the best {word} holds {held} of {needed}{whose}"
        return ""

    def _default_keys(self) -> list[str]:
        """Return the labels by which Berth gathers any gang."""
        cluster, samples = self.placer.cluster, [role.members[0] for role in self.roles]
        if len(cluster.groups.staying(self.gang.key)) + len(self.gang.waiting) < 2:
            return []
        # Members that must stay together go wherever the first does, so it must choose for all.
        binding = [term.topology_key for pod in samples for term in pod.spec.pod_affinity.required]
        keys = topology_keys(self.placer.framework_for(samples[0]), samples)
        return [key for key in dict.fromkeys([*keys, *binding]) if key in cluster.nodes.label_keys]

    def _is_settled_by(self, scopes: Scopes, key: str) -> bool:
        """Return whether some rules keep the gang in a domain as tight as the key's, or apart."""
        nodes, groups = self.placer.cluster.nodes, self.placer.cluster.groups
        members = len(groups.staying(self.gang.key))
        return any(
            (rule.exclusive and rule.label == key)
            or (
                len(scope) == len(self.roles)
                and len(groups.staying(self.gang.key, rule.pod_set)) == members
                and len(nodes.label(rule.label).values) >= len(nodes.label(key).values)
            )
            for rule, scope in scopes.items()
        )

    def _suitability_by_rule(self) -> dict[DomainRule, Vector]:
        """Return how well the domains suit members that are to come, and unlike those at hand."""
        framework, cluster = self.placer.framework_for(self.gang.waiting[0]), self.placer.cluster
        scarce, by_label = framework.scarce, dict[str, Vector]()
        for label in {rule.label for rule in self.stated}:
            if shares := shares_by_domain(framework, self.gang, label):
                by_label[label] = np.min(list(shares.values()), axis=0)
            elif self._may_lead_others(label):
                # The others most likely need what is scarce, as the workers of a head do.
                column = cluster.nodes.label(label)
                free = [column.totals(scarce.free(kind).clip(0)) for kind in scarce.offered()]
                by_label[label] = (total := sum(free, np.zeros(column.width))) / (total.max() + 1)
        return {rule: by_label[rule.label] for rule in self.stated if rule.label in by_label}

    def _may_lead_others(self, label: str) -> bool:
        """Return whether members that need nothing scarce choose a domain for unknown others."""
        placer, gang = self.placer, self.gang
        scarce = placer.framework_for(gang.waiting[0]).scarce
        pods = [role.members[0] for role in self.roles]
        if any(scarce.is_scarce(name) for pod in pods for name, _ in scarce.requests(pod)):
            return False
        leaders = (pod.spec for pod in pods if pod.spec.group and pod.spec.group.leads)
        heads = gang.min_member == 1 and DomainRule(label, required=True) in self.required
        return heads or any(is_a_guess(placer.cluster, spec) for spec in leaders)

    def _expects_more(self) -> bool:
        """Return whether members may yet come that will need room in the same domains."""
        gang, jobs = self.gang, self.placer.cluster.groups.progress.jobs
        owners = {pod.spec.group.owner for pod in gang.waiting if pod.spec.group}
        if gang.incomplete or not gang.pod_group:
            return True
        if owners <= jobs.keys():
            return sum(jobs[uid].size for uid in owners) > len(gang.waiting) + gang.placed_or_done
        present = total_requests(gang.waiting)
        return gang.min_member == 1 or any(n > present[r] for r, n in gang.pod_group.min_resources)


def kept_in_place(placer: Placer, gang: Gang, nodes: Mapping[str, str]) -> Gang:
    """Return the gang with members confined to the required domains that they have on `nodes`."""
    members = []
    for pod in gang.waiting:
        node = placer.cluster.nodes.get(nodes.get(pod.uid, ""))
        rules = rules_of(
            placer.cluster, placer.framework_for(pod).profile.gang_args, pod.spec.group
        )
        keys = [
            rule.label for rule in rules if rule.required and node and rule.label in node.labels
        ]
        members += _confined([pod], tuple((key, node.labels[key]) for key in keys if node))
    return gang._replace(waiting=members)


def _confined(pods: Iterable[Pod], labels: tuple[tuple[str, str], ...]) -> list[Pod]:
    @cache
    def spec_for(spec: PodSpec) -> PodSpec:
        assert spec.group
        return replace(spec, group=replace(spec.group, confined_to=labels))

    return [replace(pod, spec=spec_for(pod.spec)) if labels else pod for pod in pods]
