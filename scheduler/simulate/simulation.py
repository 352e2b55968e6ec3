"""One run: new nodes join, the files are applied, and then the other what-ifs play out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from scheduler.manifests.admission import stored
from scheduler.manifests.controllers import check_pod_count, pin_to_node
from scheduler.manifests.hooks import why_apart
from scheduler.manifests.namespace_rules import NamespaceRules
from scheduler.manifests.node_copies import nodes_like
from scheduler.manifests.operators.expansion import comes_last
from scheduler.manifests.quotas import Quotas
from scheduler.manifests.workloads import makes_pods, template_of, workloads_in
from scheduler.model.node import Node
from scheduler.model.taints import CORDON, repels
from scheduler.model.wire import Taint
from scheduler.plugins.quota.queues import QUEUES
from scheduler.simulate import results
from scheduler.simulate.applying import AppliedWorkload, target_node
from scheduler.simulate.control_loop import ControlLoop
from scheduler.simulate.gangs import SimulatedGangs, unread_minimum
from scheduler.simulate.outcome import BlockedEviction, SimulationResult
from scheduler.simulate.queues import QueueChanges
from scheduler.simulate.rollouts import AfterPeers
from scheduler.simulate.simulated_cluster import UNREACHABLE, SimulatedCluster, TrackedPod
from scheduler.simulate.whatifs import WhatIfs, tainted
from scheduler.snapshot.entitlement import entitle_nominations, order_of_arrival
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.running_volcano import left_to_volcano
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import Policy, Progress, no_progress

#: Kinds that controllers fill in. Applying one again leaves it bound as it is.
_KEPT = ("PersistentVolumeClaim", "PersistentVolume")
_NODE_OWNED = ("DaemonSet", "Node")
#: Arbitrary. The queue takes equal priorities in order of creation.
_SECONDS_TO_APPLY = 0.01
#: Arbitrary, and long enough for a pod that needed a later workload to be tried again.
_SECONDS_TO_START = 10


def simulate(
    snapshot: Snapshot,
    policy: Policy,
    manifests: Sequence[Manifest] = (),
    what_ifs: WhatIfs | None = None,
    progress: Progress = no_progress,
    schedulers: Mapping[str, bool] | None = None,
) -> SimulationResult:
    """Return what the files and the what-ifs would do to the cluster. `snapshot` is not changed.

    `schedulers` are those known to exist, and whether they run.
    """
    what_ifs = what_ifs or WhatIfs()
    apart = {each.ref: why for each in manifests if (why := why_apart(each))}
    install = [each for each in manifests if each.ref not in apart]
    setting = [each for each in manifests if not makes_pods(each.ref)]
    new_nodes = WhatIfs(copies=what_ifs.copies)
    hooks = [
        _Simulation(snapshot, policy, [*setting, hook], new_nodes, progress, schedulers).run()
        for hook in manifests
        if hook.ref in apart and makes_pods(hook.ref)
    ]
    outcome = _Simulation(snapshot, policy, install, what_ifs, progress, schedulers).run()
    # Add the row and the pods of each hook.
    order = {each.ref: index for index, each in enumerate(manifests)}
    rows = [row for each in (outcome, *hooks) for row in each.workloads]
    pods = [pod for each in hooks for pod in each.placements if pod.owner in apart]
    usage = {name: used for each in hooks for name, used in each.node_usage.items()}
    nodes = {pod.pod.node_name for pod in pods} & usage.keys()
    return replace(
        outcome,
        workloads=sorted(rows, key=lambda row: order[row.ref]) if apart else rows,
        placements=[*outcome.placements, *pods],
        node_usage={name: usage[name] for name in nodes} | dict(outcome.node_usage),
        notes=[*outcome.notes, *apart.values()],
        gangs=[gang for each in (outcome, *hooks) for gang in each.gangs],
    )


class _Simulation:
    """One run on its own copy of the cluster. A Helm hook gets a run to itself."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        manifests: Sequence[Manifest],
        what_ifs: WhatIfs,
        progress: Progress,
        schedulers: Mapping[str, bool] | None,
    ) -> None:
        given = {manifest.ref: manifest for manifest in manifests}
        self._workloads = workloads_in(given)
        self._original, self._what_ifs, self._schedulers = snapshot, what_ifs, schedulers
        self._given_nodes = [ref.name for ref in given if ref.kind == "Node"]
        self._given_queues = [ref.name for ref in given if ref.kind == QUEUES.key]
        self._may_taint_devices = any(r.kind in ("DeviceTaintRule", "ResourceSlice") for r in given)
        others = [manifest for ref, manifest in given.items() if not makes_pods(ref)]
        quotas = Quotas(snapshot, (each for each in others if each.kind == "ResourceQuota"))
        snapshot, self._over_quota = _with_applied(snapshot, others, quotas)
        names = set(map(_scheduler_of, [*self._workloads.values(), *snapshot.of_kind("DaemonSet")]))
        self._sim = SimulatedCluster(
            snapshot,
            policy,
            names,
            progress,
            workloads=self._workloads,
            quotas=quotas,
            namespace_rules=NamespaceRules(self._original, others),
            running=schedulers,
        )
        self._sim.storage.bind_first_claims(self._original)
        what_ifs.check(self._nodes())
        self._loop = ControlLoop(self._sim)
        for each in others:
            if each.kind == "PersistentVolumeClaim" and not self._original.get(each.ref):
                self._sim.admission.check_claim(each, str(each))

    def run(self) -> SimulationResult:
        sim, what_ifs, loop = self._sim, self._what_ifs, self._loop
        old = [name for name in self._nodes() if self._original.get(Ref("Node", "", name))]
        before = results.usage(sim, old)
        waiting = [tracked for tracked in sim if not tracked.pod.node_name]
        queues = QueueChanges(sim.cluster, self._original, self._given_queues)
        self._add_nodes()
        check_pod_count(self._workloads.values(), sim.snapshot)
        adds_nodes = bool(self._given_nodes or what_ifs.copies)
        for tracked in sorted(waiting, key=lambda each: order_of_arrival(each.pod)):
            # They are reported only if new nodes are all that was asked about.
            tracked.reported = adds_nodes and not (self._workloads or what_ifs.disrupts)
            if tracked in sim:
                sim.enqueue(tracked)
        entitle_nominations(sim.cluster, sim.engine.framework_for, sim.engine.pending_pods())
        # Other schedulers know nothing of Berth's reservations.
        names = map(_scheduler_of, self._workloads.values())
        is_ours = what_ifs.disrupts or self._given_queues or any(map(sim.policy.covers, names))
        if is_ours:
            sim.keep_reservations()
        else:
            sim.followers.give_up()
        if applications := self._apply():
            loop.finish()

        lost = [name for name, node in self._nodes().items() if what_ifs.loses(node)]
        self._change_nodes(lost)
        to_drain = [t for t in self._pods_on(what_ifs.drain) if t.owner.kind not in _NODE_OWNED]
        self._drain(to_drain)
        self._evict_by_taints(lost)
        refusals = self._drain(to_drain)  # What has moved since may have given the budgets room.
        loop.finish()
        for tracked in self._pods_on(what_ifs.drain):
            if tracked.predecessors:
                tracked.message = "It lands on a drained node, since the cordon does not stop it."

        stranded = [t for t in self._pods_on(lost) if t.owner.kind not in _NODE_OWNED]
        kept = [*sim.reservations, *sim.followers.found]
        notes = [f"Room is reserved, which other pods cannot take: {each}." for each in kept]
        notes += self._notes(waiting, stranded)
        simulated = SimulatedGangs(sim, (tracked.pod for tracked in sim if tracked.reported))
        placements = results.placements(loop, simulated.hints())
        order = {ref: index for index, ref in enumerate(self._workloads)}
        placements.sort(key=lambda each: order.get(each.owner, len(order)))
        gangs = list(simulated.results(placements))
        notes += simulated.notes(placements, gangs)
        unread = {ref: unread_minimum(each, gangs) for ref, each in self._workloads.items()}
        notes += (note for each in unread.values() for note in each)
        notes += results.absent_schedulers(placements, self._schedulers)
        notes += results.partial_answers(sim)
        notes += left_to_volcano(sim.policy, {each.pod.spec.scheduler_name for each in placements})
        for namespace in dict.fromkeys(ref.namespace for ref in self._workloads):
            notes += sim.namespace_rules.unchecked(namespace)
        notes += results.absent_hostnames(placements, self._nodes().values())
        in_service = self._nodes().keys() - {*lost, *what_ifs.drain}
        used = {each.pod.node_name for each in placements} & self._nodes().keys()
        return SimulationResult(
            placements=placements,
            evictions=loop.evictions,
            refusals=refusals,
            before=before,
            after=results.usage(sim, in_service),
            nodes=self._nodes(),
            node_usage={name: results.usage(sim, [name], before) for name in used},
            notes=notes + [each.note for each in applications if each.note],
            stranded=[tracked.pod for tracked in stranded],
            workloads=[
                row._replace(caveats=[*row.caveats, *unread[row.ref]])
                for row in results.summarize(applications, placements, loop)
            ],
            over_quota=self._over_quota,
            gangs=gangs,
            queues=queues.results(),
        )

    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self._sim.cluster.nodes.by_row.values()}

    def _pods_on(self, nodes: Iterable[str]) -> list[TrackedPod]:
        names = set(nodes)
        return [tracked for tracked in self._sim if tracked.pod.node_name in names]

    def _add_nodes(self) -> None:
        """Add the new nodes with their own pods, which run before a node is Ready for others."""
        sim = self._sim
        copies: dict[str, list[str]] = {}
        for model, number in self._what_ifs.copies:
            for manifest in list(nodes_like(model, number, sim.snapshot)):
                sim.put(manifest)
                if manifest.kind == "Node":
                    copies.setdefault(model, []).append(manifest.name)
        # A node of `-f` that exists may have gained a label that a DaemonSet selects.
        if not (new := set(self._given_nodes).union(*copies.values())):
            return
        for tracked in self._new_daemons(new, copies):
            sim.want(tracked)
        self._loop.run_until_idle()

    def _new_daemons(
        self, new: set[str], copies: Mapping[str, Sequence[str]]
    ) -> Iterator[TrackedPod]:
        sim = self._sim
        for daemon_set in sim.snapshot.of_kind("DaemonSet"):
            if daemon_set.ref not in self._workloads:
                daemons = sim.pods_of(daemon_set.ref).pods.values()
                served = {target_node(each.pod) for each in daemons}
                yield from AppliedWorkload(daemon_set, sim).new_pods(only_for=new - served)
        # Static pods, and those of DaemonSets that the snapshot lacks, are known only by example.
        for example in self._pods_on(copies):
            owner = example.owner
            known = owner.kind == "DaemonSet" and sim.snapshot.get(owner)
            if owner.kind in _NODE_OWNED and not known and owner not in self._workloads:
                yield from (self._copy_to(node, example) for node in copies[example.pod.node_name])

    def _copy_to(self, node: str, example: TrackedPod) -> TrackedPod:
        pod, owner = example.manifest.load(), example.owner
        stem = example.pod.name.removesuffix(f"-{example.pod.node_name}")
        pod["metadata"]["name"] = f"{stem}-{node}"
        if owner.kind == "Node":
            pod["spec"]["nodeName"], owner = node, owner._replace(name=node)
        else:
            pod["spec"].pop("nodeName", None)
            pin_to_node(pod["spec"], node)
        return self._sim.new_pod(pod, owner)

    def _change_nodes(self, lost: Sequence[str]) -> None:
        for name in self._what_ifs.drain:
            self._taint(name, CORDON, cordon=True)
        for name, taint in self._what_ifs.taints:
            self._taint(name, taint)
        # A lost node stays in the API, so it still counts as a domain of a spread constraint.
        for name in lost:
            self._taint(name, Taint(UNREACHABLE, "NoSchedule"), Taint(UNREACHABLE, "NoExecute"))
        for tracked in self._pods_on(lost):
            self._sim.stop_running(tracked)

    def _taint(self, name: str, *taints: Taint, cordon: bool = False) -> None:
        node = self._sim.snapshot.get(Ref("Node", "", name))
        assert node is not None
        self._sim.put(tainted(node, *taints, cordon=cordon))

    def _drain(self, pods: Sequence[TrackedPod]) -> list[BlockedEviction]:
        """Evict pods as kubectl does, again while budgets gain room. Return those that stay."""
        sim = self._sim
        left = [tracked for tracked in pods if tracked in sim]
        while left:
            for tracked in left:
                if tracked in sim and not sim.budgets.refusal(tracked.pod):
                    self._loop.evict(tracked, "drain")
            self._loop.run_until_idle()
            before, left = left, [tracked for tracked in left if tracked in sim]
            if len(left) == len(before) and all(sim.budgets.refusal(t.pod) for t in left):
                break
        return [BlockedEviction(t.pod, t.owner, sim.budgets.refusal(t.pod)) for t in left]

    def _evict_by_taints(self, lost: Sequence[str]) -> None:
        nodes, names = self._nodes(), [name for name, _ in self._what_ifs.taints]
        due = [
            (seconds, tracked)
            for tracked in self._pods_on([*lost, *names, *self._given_nodes])
            for taints in [nodes[tracked.pod.node_name].taints]
            if (seconds := tracked.seconds_tolerated(taints)) is not None
        ]
        for tracked in self._pods_on(nodes) if self._may_taint_devices else ():
            if (seconds := self._sim.claims.seconds_tolerated(tracked.pod)) is not None:
                due.append((seconds, tracked))
        due.sort(key=lambda each: each[0])
        for seconds, batch in groupby(due, key=lambda each: each[0]):
            for _, tracked in batch:
                if tracked in self._sim:
                    is_lost = self._what_ifs.loses(nodes[tracked.pod.node_name])
                    self._loop.evict(tracked, "nodeLost" if is_lost else "taint", after=seconds)
            self._loop.run_until_idle()

    def _apply(self) -> list[AppliedWorkload]:
        """Apply the workloads in file order. The scheduler is quicker than kubectl."""
        applications, operator = [], None
        made_by: dict[Ref | None, list[Ref]] = {}
        for ref, workload in self._workloads.items():
            made_by.setdefault(workload.controller, []).append(ref)
        for workload in self._workloads.values():
            # An operator makes all the pods of one resource at once.
            if operator is None or operator != workload.controller:
                self._loop.place()
            operator = workload.controller
            self._sim.now += _SECONDS_TO_APPLY
            application = AppliedWorkload(workload, self._sim)
            self._loop.controllers[workload.ref] = application.start()
            if comes_last(workload):
                peers = [ref for ref in made_by[operator] if ref != workload.ref]
                self._loop.controllers[workload.ref] = AfterPeers(self._sim, workload.ref, peers)
            application.store()
            applications.append(application)
        if applications:
            self._loop.place()
            self._sim.now += _SECONDS_TO_START
        return applications

    def _notes(self, waiting: list[TrackedPod], stranded: list[TrackedPod]) -> Iterator[str]:
        """Yield a note on each stalled update, failed Job, and group of pods that did not move."""
        for ref, controller in self._loop.controllers.items():
            if old := controller.outdated:
                yield f"The update of {ref} stalls with {len(old):,} of its old pods left."
        for ref in dict.fromkeys(e.owner for e in self._loop.evictions if e.fails_its_job):
            yield f"{ref} fails, since evictions count as failures. Its other pods go."
        if others := sum(tracked in self._sim and not tracked.reported for tracked in waiting):
            yield f"Pods that were Pending before, and still are: {others:,}. See berth explain -A."
        for ref, count in Counter(tracked.owner for tracked in stranded).items():
            yield f"{ref} keeps {count:,} of its pods on lost nodes: they tolerate that for ever."
        for name, taint in self._what_ifs.taints:
            given = (t.pod for t in self._pods_on([name]) if t.owner in self._workloads)
            count = sum(repels((taint,), pod.spec.tolerations) for pod in given)
            if count and taint.effect == "NoSchedule":
                yield (
                    f"-f is applied before --taint, and NoSchedule moves no pod, so {name} keeps "
                    f"{count:,} of its pods. To taint the node first, give the Node under -f."
                )


def _scheduler_of(workload: Manifest) -> str:
    return dig(template_of(workload), "spec", "schedulerName") or DEFAULT_SCHEDULER


def _with_applied(
    snapshot: Snapshot, manifests: Iterable[Manifest], quotas: Quotas
) -> tuple[Snapshot, list[tuple[Ref, str]]]:
    """Return a copy with objects other than workloads applied, and those that a quota refuses."""
    refused = []
    original, snapshot = snapshot, Snapshot(snapshot, snapshot.unreadable)
    snapshot.finished_members, snapshot.by_hand = original.finished_members, original.by_hand
    snapshot.without_devices = original.without_devices
    # Claims go last, since they take the default StorageClass.
    for manifest in sorted(manifests, key=lambda each: each.kind in _KEPT):
        present = snapshot.get(manifest.ref)
        if present and manifest.kind == "Node":
            snapshot.add(_merged_node(present, stored(manifest)))
        elif not (present and manifest.kind in _KEPT):
            # A budget's status is worked out from the pods, whatever the file says.
            blank: Json = {"status": {}} if manifest.kind == "PodDisruptionBudget" else {}
            new = stored(Manifest.of(manifest.load() | blank, manifest.source), snapshot)
            if why := "" if present else quotas.create(new.load()):
                refused.append((new.ref, why))
            else:
                snapshot.add(new)
    return snapshot, refused


def _merged_node(present: Manifest, applied: Manifest) -> Manifest:
    old, new = present.load(), applied.load()
    labels = [dig(node, "metadata", "labels") or {} for node in (old, new)]
    old["metadata"]["labels"] = labels[0] | labels[1]
    for part in ("spec", "status"):
        old[part] = old.get(part, {}) | new.get(part, {})
    return Manifest.of(old, applied.source)
