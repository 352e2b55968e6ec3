"""Which gang each member is in, where several gangs share a name.

A Job that has `minMember` pods by itself is a gang of its own. All other pods under the name are
one gang, together with the oldest such Job, so that a launcher is never left without workers. The
grouping follows from the objects alone, in whatever order the watches bring them.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler.model.groups import GroupKey, Job, Membership, PodGroup
from scheduler.model.pod import Pod, PodSpec
from scheduler.model.record import ClusterObject
from scheduler.state.cleanup import count_down, remove_nested

#: How many pods are moved to another gang at a time. One event may move thousands.
MOVES_AT_ONCE = 128


@dataclass(slots=True, eq=False)
class _JobRun:
    """The pods that one Job has under one gang name."""

    uid: str
    #: The key that it has as a gang of its own, and the one that it has now.
    own_key: GroupKey
    key: GroupKey
    #: Their latest records, by UID.
    pods: dict[str, Pod] = field(default_factory=dict)
    #: How many of those are not terminating, and how many give each minimum in a label.
    live: int = 0
    minimums: Counter[int] = field(default_factory=Counter)
    #: The Job's own figure. Without one, the most pods that it has been seen to have.
    size: int = 0
    #: The last spec that was given another key, before and after, so that replicas share one.
    rewritten: tuple[PodSpec, PodSpec] | None = None


@dataclass(slots=True, eq=False)
class _GangName:
    """All pods under one gang name in one namespace."""

    key: GroupKey
    #: By key, how many no Job controls. Their labels alone say which gang they are in.
    others: Counter[GroupKey] = field(default_factory=Counter)
    runs: dict[str, _JobRun] = field(default_factory=dict)
    #: The runs that fill the minimum, each with its rank by age.
    full: dict[_JobRun, tuple[float, GroupKey]] = field(default_factory=dict)
    #: The full runs whose Job is known, and the other runs whose Job is not.
    confirmed: set[_JobRun] = field(default_factory=set)
    unknown: dict[_JobRun, None] = field(default_factory=dict)
    #: The full run that has the name's plain key.
    first: _JobRun | None = None
    #: The oldest full run, if that has been worked out since it last changed.
    oldest: _JobRun | None = None

    def key_for(self, run: _JobRun) -> GroupKey:
        """Return the key of the gang that a Job's pods are in."""
        # The watch of Jobs may trail that of pods. Until it says otherwise, a new Job's pods must
        # not pass for spare members of one that is whole.
        apart = run in self.full or (self.confirmed and run in self.unknown)
        return run.own_key if apart and run is not self.first else self.key

    @property
    def has_rest(self) -> bool:
        """Whether any pod has the plain key without being of a full run."""
        apart = len(self.full) + (len(self.unknown) if self.confirmed else 0)
        return self.key in self.others or len(self.runs) > apart


class GangKeys:
    """The key of each member's gang. It follows the watches, and no trial changes it."""

    def __init__(self) -> None:
        self._names: dict[GroupKey, _GangName] = {}
        self._memberships: dict[str, Membership] = {}
        self._declared: dict[GroupKey, int] = {}
        self._jobs: dict[str, Job] = {}
        #: By a Job's UID, the names under which it has pods.
        self._names_of: dict[str, set[GroupKey]] = {}
        #: By namespace and name, the runs whose key has changed, each with the UIDs of the pods
        #: that `moved` has yet to give.
        self.moving: dict[GroupKey, dict[_JobRun, list[str]]] = {}

    def observe(self, record: ClusterObject, *, exists: bool) -> bool:
        """Take in a record from a watch. Return whether it bears on who is in which gang."""
        match record:
            case Pod() if record.spec.group or record.uid in self._memberships:
                self._observe_pod(record, record.spec.group if exists else None)
            case PodGroup():
                self._observe_group(record.key, record.min_member if exists else None)
            case Job():
                self._observe_job(record.uid, record if exists else None)
            case _:
                return False
        return True

    def moved(self) -> list[Pod]:
        """Return the next few pods whose gang has changed because another object did."""
        pods: list[Pod] = []
        left = MOVES_AT_ONCE
        while left > 0 and self.moving:
            name = next(iter(self.moving))
            runs = self.moving.pop(name)
            run, uids = runs.popitem()
            some = [uids.pop() for _ in range(min(left, len(uids)))]
            pods += (self.keyed(run.pods[uid]) for uid in some if uid in run.pods)
            left -= max(1, len(some))
            if uids:
                runs[run] = uids
            if runs:
                self.moving[name] = runs  # Behind the other names.
        return pods

    def keyed(self, pod: Pod) -> Pod:
        """Return the pod with the key of the gang that it is in."""
        spec, group = pod.spec, pod.spec.group
        if not (group and (run := self._run_of(group))) or run.key == group.key:
            return pod
        last = run.rewritten
        if not (last and last[0] is spec and last[1].group and last[1].group.key == run.key):
            run.rewritten = last = spec, replace(spec, group=replace(group, key=run.key))
        return replace(pod, spec=last[1])

    def key_of(self, membership: Membership) -> GroupKey:
        """Return the key of the gang that a pod with this membership is in."""
        run = self._run_of(membership)
        return run.key if run else membership.key

    def named(self, key: GroupKey) -> list[GroupKey]:
        """Return the keys of the gangs that a PodGroup with this key applies to."""
        name = self._names.get(key) or _GangName(key)
        return list(dict.fromkeys((key, *name.others, *(run.key for run in name.runs.values()))))

    def jobs_named(self, key: GroupKey) -> int:
        """Return how many Jobs have pods under a namespace and name."""
        return len(self._names[key].runs) if key in self._names else 0

    def of_job(self, uid: str) -> list[GroupKey]:
        """Return the keys of the gangs that a Job has pods in."""
        return [self._names[key].runs[uid].key for key in sorted(self._names_of.get(uid, ()))]

    def _run_of(self, membership: Membership) -> _JobRun | None:
        name = self._names.get(membership.key.pod_group) if membership.job_may_be_a_gang else None
        return name.runs.get(membership.owner) if name else None

    def _observe_pod(self, pod: Pod, new: Membership | None) -> None:
        old = self._memberships.pop(pod.uid, None)
        # Both are counted before either is judged, or each update would end a run and begin one.
        touched = [self._remove(pod.uid, old)] if old else []
        if new:
            self._memberships[pod.uid] = new
            touched.append(self._add(pod, new))
        for name, run in dict.fromkeys(touched):
            self._review(name, [run] if run else [])

    def _add(self, pod: Pod, membership: Membership) -> tuple[_GangName, _JobRun | None]:
        key, uid = membership.key.pod_group, membership.owner
        name = self._names.get(key) or self._names.setdefault(key, _GangName(key))
        if not membership.job_may_be_a_gang:
            name.others[membership.key] += 1
            return name, None
        if (run := name.runs.get(uid)) is None:
            run = name.runs[uid] = _JobRun(
                uid, key._replace(part=f"Job {membership.job}", uid=uid), key
            )
            self._names_of.setdefault(uid, set()).add(key)
        run.pods[pod.uid] = pod
        run.live += not pod.terminating
        run.minimums[_minimum_of(membership)] += 1
        return name, run

    def _remove(self, uid: str, membership: Membership) -> tuple[_GangName, _JobRun | None]:
        name = self._names[membership.key.pod_group]
        if not membership.job_may_be_a_gang:
            count_down(name.others, membership.key)
            return name, None
        run = name.runs[membership.owner]
        run.live -= not run.pods.pop(uid).terminating
        count_down(run.minimums, _minimum_of(membership))
        return name, run

    def _observe_group(self, key: GroupKey, minimum: int | None) -> None:
        old = self._declared.pop(key, None)
        if minimum is not None:
            self._declared[key] = minimum
        if old != minimum and (name := self._names.get(key)):
            self._review(name, list(name.runs.values()))

    def _observe_job(self, uid: str, job: Job | None) -> None:
        old = self._jobs.pop(uid, None)
        if job:
            self._jobs[uid] = job
        if not (old and job and (old.size, old.created) == (job.size, job.created)):
            for key in sorted(self._names_of.get(uid, ())):
                self._review(self._names[key], [self._names[key].runs[uid]])

    def _review(self, name: _GangName, runs: list[_JobRun]) -> None:
        """Classify these runs anew, and give every run whose gang that changes its new key."""
        first, confirmed = name.first, bool(name.confirmed)
        for run in runs:
            rank = name.full.get(run)
            self._classify(name, run)
            if run is name.oldest:
                name.oldest = run if name.full.get(run) == rank else None
            elif name.oldest and run in name.full:
                name.oldest = min(name.oldest, run, key=name.full.__getitem__)
        if name.has_rest:
            name.oldest = name.oldest or min(name.full, key=name.full.__getitem__, default=None)
            name.first = name.oldest
        elif first not in name.full:
            # No other pod needs the plain key. A Job that is alone keeps it, to stay as it is.
            alone = next(iter(name.full)) if len(name.full) == len(name.runs) == 1 else None
            name.first = alone if alone and alone.key == name.key else None
        unknown: Iterable[_JobRun] = name.unknown if confirmed != bool(name.confirmed) else ()
        for each in filter(None, (*runs, first, name.first, *unknown)):
            if each.key != (key := name.key_for(each)):
                each.key = key
                if each.pods:
                    self.moving.setdefault(name.key, {})[each] = list(reversed(each.pods))
        if not (name.runs or name.others):
            self._names.pop(name.key, None)

    def _classify(self, name: _GangName, run: _JobRun) -> None:
        name.full.pop(run, None)
        name.confirmed.discard(run)
        name.unknown.pop(run, None)
        if not run.pods:
            del name.runs[run.uid]
            remove_nested(self._names_of, run.uid, name.key)
            return
        job = self._jobs.get(run.uid)
        run.size = job.size if job else max(run.size, run.live)
        # With a minimum of one nothing can start in part, and `minResources` is for all together.
        if 1 < self._declared.get(name.key, max(run.minimums)) <= run.size:
            name.full[run] = job.created if job else math.inf, run.own_key
            if job:
                name.confirmed.add(run)
        elif not job:
            name.unknown[run] = None


def _minimum_of(membership: Membership) -> int:
    return membership.implied.min_member if membership.implied else 0
