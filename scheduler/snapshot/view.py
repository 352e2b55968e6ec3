"""A snapshot loaded into the engine's own state, with the configuration that judges its pods."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from random import Random
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.engine.cache import SchedulerCache
from scheduler.engine.cycle import DoesNotFit, Fits, run_cycle
from scheduler.engine.gangs.layout import Placer
from scheduler.framework.configuration import Configuration
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.plugin import Profile
from scheduler.framework.runner import Framework
from scheduler.model.conventions import volcano
from scheduler.model.groups import FinishedMember
from scheduler.model.kinds import MEMBER
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.record import ClusterObject
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.registry import KINDS, PLUGINS
from scheduler.snapshot.claim_controller import ClaimMaker, claim_name, naming, owned_claim
from scheduler.snapshot.completeness import unlisted_kinds
from scheduler.snapshot.entitlement import entitle_nominations, longest_shield, order_of_arrival
from scheduler.snapshot.followers import StandingFollowerRoom
from scheduler.snapshot.leases import time_of
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.plugin_objects import custom_objects
from scheduler.snapshot.preemptions import history_of
from scheduler.snapshot.reservations import released, reservations_of
from scheduler.snapshot.values import dig
from scheduler.state.cluster import Cluster
from scheduler.state.trial import Trial

#: A callback that gets what is being done, how many steps are done, and their total if known.
Progress = Callable[[str, int, int | None], None]


def no_progress(what: str, done: int, total: int | None) -> None:
    """Ignore a report of progress. It is the `Progress` of a caller that shows none."""


class Policy(NamedTuple):
    """The scheduler configuration by which a snapshot's pods are judged."""

    configuration: Configuration
    #: Where it came from, to follow "Configuration: ".
    origin: str
    #: Whether its first profile also stands for scheduler names that it does not list.
    for_every_scheduler: bool = False
    #: By scheduler name, the profile's third-party plugins that are left out, each with why.
    missing_plugins: Mapping[str, Mapping[str, str]] = {}
    #: A pod of Volcano's scheduler, as `namespace/name`, if that runs.
    running_volcano: str = ""
    #: False if the Queues, or something that their teams are charged for, could not be listed.
    knows_teams: bool = True

    @property
    def scheduler_names(self) -> frozenset[str]:
        """The names of its own profiles. Queues bind only the pods of these."""
        return frozenset(profile.scheduler_name for profile in self.configuration.profiles)

    def leaves_to_volcano(self, scheduler_name: str) -> bool:
        """Return whether pods of this scheduler name are a running Volcano's."""
        return bool(self.running_volcano) and scheduler_name == volcano.SCHEDULER_NAME

    def missing_for(self, pod: Pod) -> Collection[str]:
        """Return the names of what would judge a pod, and is left out: plugins, and Queues."""
        name, first = pod.spec.scheduler_name, self.configuration.profiles[0].scheduler_name
        listed = name in self.scheduler_names
        profile = first if self.for_every_scheduler and not listed else name
        plugins = self.missing_plugins.get(profile, ())
        return [*plugins, "Queues"] if listed and not self.knows_teams else plugins

    def covers(self, scheduler_name: str) -> bool:
        """Return whether pods of this scheduler name are judged as Berth's own."""
        names = (profile.scheduler_name for profile in self.configuration.profiles)
        served = self.for_every_scheduler or scheduler_name in names
        return served and not self.leaves_to_volcano(scheduler_name)

    def left_out_of(self, pod: Pod) -> tuple[str, ...]:
        """Return the fields without which another scheduler's pod is judged.

        Berth refuses its own pods for a field that it does not evaluate. That is no answer for a
        pod whose scheduler may know the field.
        """
        name, profiles = pod.spec.scheduler_name, self.configuration.profiles
        own = not pod.spec.unevaluated or any(p.scheduler_name == name for p in profiles)
        return () if own else pod.spec.unevaluated

    def as_judged(self, pod: Pod) -> Pod:
        """Return the pod without the fields of `left_out_of`."""
        if self.left_out_of(pod):
            return replace(pod, spec=replace(pod.spec, unevaluated=()))
        return pod

    def profile_for(self, scheduler_name: str) -> Profile:
        """Return a scheduler name's profile. Another scheduler gets kube-scheduler's defaults."""
        profiles = self.configuration.profiles
        if own := next((p for p in profiles if p.scheduler_name == scheduler_name), None):
            return own
        if self.covers(scheduler_name):
            return replace(profiles[0], scheduler_name=scheduler_name)
        default = parse_configuration().profiles[0]
        upstream = tuple(scorer for scorer in default.scorers if PLUGINS[scorer[0]].upstream)
        # Volcano starts a gang whole too, so its waiting members must not take room one by one.
        gangs = self.leaves_to_volcano(scheduler_name)
        return replace(default, scheduler_name=scheduler_name, scorers=upstream, gangs=gangs)


def records_of(snapshot: Snapshot, progress: Progress = no_progress) -> Iterator[ClusterObject]:
    """Yield the records that a running scheduler's watches would bring."""
    manifests = [manifest for kind in KINDS for manifest in snapshot.of_kind(kind)]
    for done, manifest in enumerate(manifests):
        if not done % 1000:
            progress("Decoding objects", done, len(manifests))
        yield record_of(manifest)
    for manifest in snapshot.finished_members.values():
        if finished := finished_member(manifest):
            yield finished


def finished_member(pod: Manifest) -> FinishedMember | None:
    """Return the engine's record of a pod that has finished, if it is in a gang."""
    return pod.decode(MEMBER.decode).finished


def records_as_judged(
    snapshot: Snapshot, policy: Policy, progress: Progress
) -> Iterator[ClusterObject]:
    """Yield those of `records_of` and the plugins' objects, with readiness filled in.

    A bound pod without a Ready condition counts as ready: it is hand-written, or only just bound.
    """
    yield from custom_objects(snapshot, policy.configuration.third_party_kinds)
    for record in records_of(snapshot, progress):
        if isinstance(record, Pod) and record.node_name and not record.ready:
            pod = snapshot.get(Ref("Pod", record.namespace, record.name))
            said = dig(pod.load(), "status", "conditions") if pod and b'"Ready"' in pod.data else ()
            yield replace(record, ready=all(each.get("type") != "Ready" for each in said or ()))
        else:
            yield record


def record_of(manifest: Manifest) -> ClusterObject:
    """Return the engine's record of an object. Raises `UserError`."""
    return manifest.decode(KINDS[manifest.kind].decode)


def pod_of(admitted: Json) -> Pod:
    """Return the engine's record of a decoded Pod that has been through admission."""
    return decode_pod(msgspec.json.encode(admitted))


class LoadedCluster(Protocol):
    """A snapshot in the engine's state: a `ClusterView`, or a simulation at its start."""

    policy: Policy
    cluster: Cluster
    #: The pods with no node, whatever their scheduler.
    pending: list[Pod]


class ClusterView:
    """A snapshot in the engine's state, to try pods against. That changes nothing."""

    def __init__(
        self, snapshot: Snapshot, policy: Policy, progress: Progress = no_progress
    ) -> None:
        self.snapshot = snapshot
        self.policy = policy
        self.progress = progress
        # The clock stands still, or a search for devices would stop to give other pods a turn.
        now = time_of(snapshot) if longest_shield(snapshot) else time.time()
        cache = SchedulerCache(policy.configuration, lambda: now)
        self.cluster = cache.cluster
        self.cluster.unlisted = unlisted_kinds(snapshot)
        #: Returns a pod with the claims of its templates, which stay in the cluster, unallocated.
        self.with_claims = ClaimMaker(snapshot, self.cluster.update).with_claims
        #: The pods with no node, whatever their scheduler.
        self.pending: list[Pod] = []
        self._frameworks = cache.frameworks
        records = list(records_as_judged(snapshot, policy, progress))
        keys = self.cluster.groups.keys
        for record in records:
            keys.observe(record, exists=True)
        keys.moving.clear()
        for done, each in enumerate(records):
            if not done % 1000:
                progress("Loading the cluster", done, len(records))
            record = keys.keyed(each) if isinstance(each, Pod) else each
            if not isinstance(record, Pod) or record.node_name:
                self.cluster.update(record)
                if isinstance(record, Pod) and record.spec.group and record.spec.group.leads:
                    self.framework_for(record)  # Followers get room only under a known profile.
            elif not record.terminating:
                self.pending.append(record := self.with_claims(record))
                ours = policy.covers(record.spec.scheduler_name)
                # As in the engine, which keeps no room for a stranger that is gated or too large.
                if ours or not (record.spec.gates or record.spec.refusal):
                    self.cluster.nominate(record, record.nominated_node)
        for pod in sorted(self.pending, key=order_of_arrival):
            if policy.covers(pod.spec.scheduler_name):
                self.cluster.set_pending(pod.uid, pod)
        entitle_nominations(self.cluster, self.framework_for, self.pending)
        for pod in self.pending:
            self.cluster.hold_objects(pod.uid)
        followers = StandingFollowerRoom(cache, time_of(snapshot), policy.covers)
        followers.resume(Placer(self.cluster, self.framework_for, Random(0)))
        reserved = list(reservations_of(self.cluster, self.framework_for, self.pending))
        for reservation in reserved:
            reservation.nominate(self.cluster)
        #: Their room is held as the scheduler holds it, by nominations.
        self.reservations = [*reserved, *followers.found]

    def replica_of(self, pod: Pod, number: int, trial: Trial) -> Pod:
        """Return a copy of a pod, with claims of its own like those from the pod's templates."""
        name, uid = f"{pod.name}-{number + 1}", f"{pod.uid}/{number}"
        replica = replace(pod, name=name, uid=uid, generated_claims=(), extended_claim=None)
        made = {each.name: each.resource_claim_name for each in pod.generated_claims}
        claims = self.cluster.table(DeviceTable).claims
        for entry in pod.spec.resource_claims:
            if model := claims.get((pod.namespace, made.get(entry.name, ""))):
                trial.update(own := owned_claim(replica, claim_name(replica, entry), model.spec))
                replica = naming(replica, entry, own.name)
        return self.with_claims(replica)

    def violated_by(self, victims: Sequence[Pod]) -> Mapping[str, Sequence[str]]:
        """Return the disruption budgets that each victim's eviction violates, by its UID."""
        return self.cluster.budgets.violated_by(victims, self.cluster.clock())

    def as_seen_by(self, pod: Pod) -> AbstractContextManager[None]:
        """Return a context without the reservations that do not hold the pod back."""
        ours = self.policy.covers(pod.spec.scheduler_name)
        return released(
            (r for r in self.reservations if not ours or r.is_open_to(pod)), self.cluster
        )

    def without_reservations(self) -> AbstractContextManager[None]:
        """Return a context in which no room is reserved."""
        return released(self.reservations, self.cluster)

    def framework_for(self, pod: Pod) -> Framework:
        """Return the plugins of the profile that judges the pod."""
        name = pod.spec.scheduler_name
        if name not in self._frameworks:
            self._frameworks[name] = Framework(self.policy.profile_for(name), self.cluster)
        return self._frameworks[name]

    def filter(self, pod: Pod) -> Evaluation:
        """Run the filters as an attempt would: nominated pods hold their room, except this one."""
        return self.filter_ways(pod)[1]

    def filter_ways(self, pod: Pod) -> tuple[Pod, Evaluation]:
        """Return `filter`'s answer after the pod, which is entitled if it passes as such."""
        framework = self.framework_for(pod)
        with Trial(self.cluster) as trial:
            trial.withdraw_nomination(pod.uid)
            for way in [*framework.teams.entitled([pod]), pod]:
                if len((found := framework.filter(way, framework.nominated_pods_for(way))).rows):
                    break
            return way, found

    def decide(self, pod: Pod) -> Fits | DoesNotFit:
        """Run a whole attempt, with its search for victims. Ties fall the same way each time."""
        return run_cycle(self.framework_for(pod), pod, Random(0), history=history_of([pod]))
