"""Queues that do not do what they say, and guarantees that cannot be kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id, Note
from scheduler.audit.wording import some
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.guarantees import Guarantees
from scheduler.model.amounts import spell_amount
from scheduler.model.pod import Pod
from scheduler.plugins.quota.charges import Charge, Usage, is_device
from scheduler.plugins.quota.problems import DEPENDS_ON_NODES, problems_of
from scheduler.plugins.quota.queues import ALL_OTHERS, QUEUES
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Placed, Team
from scheduler.snapshot.objects import Manifest, Ref
from scheduler.snapshot.values import dig

#: Kueue's labels on a job and on the pods that it manages, and its scheduling gate.
_KUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/managed", "kueue.x-k8s.io/podset")
_KUEUE_GATE = "kueue.x-k8s.io/admission"
_AUTOSCALER = "An autoscaler may add more."


class QueueChecks:
    """Checks the Queues against each other, the nodes and the pods."""

    def __init__(self, facts: ClusterFacts, files: Sequence[Manifest] = ()) -> None:
        self._facts, self._table = facts, facts.cluster.table(QueueTable)
        self._given = {each.ref: each for each in files}
        self._guarantees = Guarantees(facts.cluster)

    def check(self) -> Iterator[Finding | Note]:
        """Yield the findings, and a note for each that an autoscaler's nodes may mend."""
        if not (teams := self._table.teams):
            return
        for team in teams.values():
            yield from self._problems(team)
        yield from self._without_namespaces()
        yield from self._overcommitted()
        yield from self._without_preemption()
        yield from self._under_kueue()
        if self._facts.view.policy.knows_teams:
            for team in teams.values():
                yield from self._covered_without_guarantee(team)
                yield from self._of_other_schedulers(team)
            yield from self._outside_queues()

    def _problems(self, team: Team) -> Iterator[Finding | Note]:
        facts, ref, queues = self._facts, _ref(team.name), self._table.queues.values()
        counted = all(map(self._guarantees.is_counted, team.named))
        for reason, clause in problems_of(team, self._table):
            if reason == "NamespaceTaken":
                rivals = _refs(q.name for q in queues if q.namespaces & team.queue.namespaces)
                advice = "Name each namespace in only one Queue."
                yield Finding(
                    Id.NAMESPACE_DISPUTED, ref, f"loses a dispute: {clause}", advice, (), rivals
                )
            elif reason not in DEPENDS_ON_NODES:
                yield Finding(Id.QUEUE_MISTAKE, ref, f"has a mistake: {clause}", "Correct it.")
            elif not (facts.nodes and (reason == "NoNodes" or counted)) or facts.unsized.any():
                continue
            elif facts.has_node_groups:
                yield Note(
                    ref, f"lacks nodes: {clause.rstrip('.')}. {_AUTOSCALER}".replace("?.", "?")
                )
            else:
                advice = "Correct the quota, or add the nodes."
                yield Finding(Id.QUEUE_MISTAKE, ref, f"lacks nodes: {clause}", advice)

    def _without_namespaces(self) -> Iterator[Note]:
        """Find Queues that name only namespaces which do not exist. They may be yet to come."""
        snapshot = self._facts.view.snapshot
        if "Namespace" in snapshot.unreadable or not any(snapshot.of_kind("Namespace")):
            return
        # A file may have a namespace's objects, and not the Namespace.
        objects = (*snapshot, *self._given.values())
        known = {ALL_OTHERS, *(o.name if o.kind == "Namespace" else o.namespace for o in objects)}
        for name, queue in sorted(self._table.queues.items()):
            if queue.namespaces and known.isdisjoint(queue.namespaces):
                named = some(sorted(queue.namespaces))
                yield Note(_ref(name), f"names no namespace that exists ({named}).")

    def _overcommitted(self) -> Iterator[Finding | Note]:
        for region in self._guarantees.overcommitted():
            name, about = region.resource, self._blamed(region.queues)
            message = (
                f"is one of the Queues ({some(region.queues)}) that together are guaranteed "
                f"{spell_amount(name, region.promised)} {name} on "
                f"{self._facts.spell_nodes(region.nodes)}, where there is "
                f"{spell_amount(name, region.capacity)}"
            )
            if self._facts.has_node_groups:
                yield Note(about, f"{message}. {_AUTOSCALER}")
            else:
                advice = "Lower the guarantees, or add nodes. The last team to come goes short."
                related = _refs(region.queues)
                yield Finding(Id.GUARANTEES_EXCEED_NODES, about, message, advice, (), related)

    def _without_preemption(self) -> Iterator[Finding]:
        names = sorted(team.name for team in self._table.teams.values() if team.guaranteed)
        profiles = self._facts.view.policy.configuration.profiles
        if names and not any(profile.preemption for profile in profiles):
            yield Finding(
                Id.RECLAIM_DISABLED,
                self._blamed(names),
                "has a guarantee, but no profile of Berth's preempts, so no borrower is reclaimed",
                "Enable DefaultPreemption, or give each Queue a limit that equals its guarantee.",
                related=_refs(names),
            )

    def _under_kueue(self) -> Iterator[Finding]:
        managed: defaultdict[str, list[Ref]] = defaultdict(list)
        for workload in self._facts.workloads:
            if self._table.owners.queue_of(workload.ref.namespace) and self._is_kueues(workload):
                managed[workload.ref.namespace].append(workload.ref)
        for namespace, refs in managed.items():
            queue = self._table.owners.queue_of(namespace)
            yield Finding(
                Id.QUEUE_UNDER_KUEUE,
                Ref("Namespace", "", namespace),
                f"is in Queue {queue}, but Kueue manages {some(_names(refs))} there, so two "
                "quotas apply and Berth may hold back or evict what Kueue has admitted",
                'Leave it out of every Queue. In place of "*", name the other namespaces.',
                related=(_ref(queue), *refs),
            )

    def _is_kueues(self, workload: WorkloadInfo) -> bool:
        manifest = self._given.get(workload.ref) or self._facts.view.snapshot.get(workload.ref)
        labels = (manifest and dig(manifest.load(), "metadata", "labels")) or ()
        marked = any(key in labels or key in workload.pod.labels for key in _KUEUE_LABELS)
        return marked or _KUEUE_GATE in workload.pod.spec.gates

    def _covered_without_guarantee(self, team: Team) -> Iterator[Finding]:
        """Find accelerators that nobody can reclaim, since other resources cover their pods."""
        self._table.update_coverage(team)
        covered = (each for each in team.placed.values() if each.ours and each.uid in team.covered)
        for name, (amount, _, others) in self._contested(team, covered, named=False).items():
            yield Finding(
                Id.ACCELERATORS_NOT_GUARANTEED,
                _ref(team.name),
                f"has no guarantee of {name}, but its other guarantees cover pods that hold "
                f"{amount:,}, which {some(others)} therefore cannot reclaim",
                f"Add {name} to its guarantee, even as 0. Pods beyond that then borrow.",
                related=_refs(others),
            )

    def _of_other_schedulers(self, team: Team) -> Iterator[Finding]:
        theirs = (each for each in team.placed.values() if not (each.ours or each.leaving))
        for name, (amount, pods, others) in self._contested(team, theirs, named=True).items():
            schedulers = some(sorted({pod.spec.scheduler_name for pod in pods}))
            yield Finding(
                Id.BORROWERS_OF_OTHER_SCHEDULERS,
                _ref(team.name),
                f"has pods of {schedulers} ({some(sorted(map(str, pods)))}) that hold {amount:,} "
                f"{name} beyond its guarantee, which {some(others)} can never reclaim",
                "Give those pods to Berth, by their schedulerName or by routing their namespace.",
                related=_refs(others),
            )

    def _contested(
        self, team: Team, placed: Iterable[Placed], *, named: bool
    ) -> dict[str, tuple[int, list[Pod], list[str]]]:
        """Return what pods hold beyond their guarantee, of devices that others are guaranteed.

        By resource: the amount, the pods and those Queues. `named` takes in the devices that the
        team's own guarantee names.
        """
        usage, holders = Usage(), defaultdict[tuple[int, str], list[Pod]](list)
        for each in placed:
            pod = self._facts.cluster.pods.get(each.uid)
            assert pod
            usage.count(each.pool, each.charge, +1)
            for name in _devices(each.charge):
                if named or name not in team.guarantees[each.pool]:
                    holders[each.pool, name].append(pod)
        found: dict[str, tuple[int, list[Pod], list[str]]] = {}
        for (pool, name), pods in sorted(holders.items()):
            nodes = {pod.node_name for pod in pods}
            others = {q for n in nodes for q in self._guarantees.others_on(n, name, team.name)}
            if (
                others
                and (over := usage.totals[pool, name] - team.guarantees[pool].get(name, 0)) > 0
            ):
                amount, earlier, queues = found.get(name, (0, [], []))
                found[name] = amount + over, earlier + pods, sorted(others.union(queues))
        return found

    def _outside_queues(self) -> Iterator[Finding]:
        """Find namespaces in no Queue whose pods hold accelerators that guarantees need."""
        table, rows = self._table, self._facts.nodes.rows
        holders = [
            (pod, charge)
            for pod in self._facts.cluster.pods
            if pod.node_name in rows
            and not (pod.terminating or table.owners.queue_of(pod.namespace))
            if _devices(charge := table.charges.of(pod))
        ]
        told: set[tuple[str, str]] = set()
        for region in (each for each in self._guarantees.regions if is_device(each.resource)):
            name, usages = region.resource, defaultdict[str, Usage](Usage)
            for pod, charge in holders:
                if region.nodes[rows[pod.node_name]]:
                    usages[pod.namespace].count(0, charge, +1)
            held = +Counter({namespace: each.totals[0, name] for namespace, each in usages.items()})
            left = region.capacity - held.total()
            for namespace in sorted(held) if left < region.promised else ():
                if (namespace, name) not in told:
                    told.add((namespace, name))
                    yield Finding(
                        Id.OUTSIDE_QUEUES,
                        Ref("Namespace", "", namespace),
                        f"is in no Queue, so the {held[namespace]:,} {name} that its pods hold are "
                        f"never reclaimed. Such pods leave {max(left, 0):,} for the "
                        f"{region.promised:,} that are guaranteed to {some(region.queues)}",
                        'Put it in a Queue, as one for "*" does, or lower the guarantees.',
                        related=_refs(region.queues),
                    )

    def _blamed(self, names: Sequence[str]) -> Ref:
        """Return the Queue to which a finding on several is put: one of `-f`, or the youngest."""
        queues = self._table.queues
        return _ref(max(names, key=lambda n: (_ref(n) in self._given, queues[n].created, n)))


def _devices(charge: Charge) -> list[str]:
    return [name for name, amount in charge.amounts if amount and is_device(name)]


def _names(refs: Iterable[Ref]) -> list[str]:
    return [f"{ref.kind} {ref.name}" for ref in refs]


def _ref(queue: str) -> Ref:
    return Ref(QUEUES.key, "", queue)


def _refs(queues: Iterable[str]) -> tuple[Ref, ...]:
    return tuple(map(_ref, queues))
