"""The watches of PodGroups, Jobs and gangs' members. Every replica keeps them, leading or not."""

from collections.abc import Callable
from dataclasses import dataclass, field

from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.reflector import Reflector
from scheduler.model.group_status import Member, StoredGroup
from scheduler.model.groups import FinishedMember, GroupKey, GroupRecord, Job
from scheduler.model.kinds import JOB, MEMBER, OLD_MEMBER, STORED_GROUP
from scheduler.model.pod import Pod
from scheduler.state.gang_keys import GangKeys
from scheduler.state.progress import GangProgress

_Feed = Callable[[GroupRecord], None]


@dataclass(slots=True)
class WatchedGang:
    """The PodGroup and the pods that have one group name, which may be several gangs."""

    group: StoredGroup | None = None
    #: By UID.
    members: dict[str, Member] = field(default_factory=dict)


class GangWatch:
    """Watches what gangs consist of, for `GangReporter`, and passes on what the engine needs."""

    def __init__(self, client: ApiClient, update: _Feed, delete: _Feed, keys: GangKeys) -> None:
        self.groups = Reflector(client, STORED_GROUP, self._group_updated, self._group_deleted)
        self.members = Reflector(client, MEMBER, self._member_updated, self._member_deleted)
        self.old_members = Reflector(client, OLD_MEMBER, self._member_updated, self._member_deleted)
        self.jobs = Reflector(client, JOB, self._job_updated, self._job_deleted)
        self.reflectors = self.groups, self.members, self.old_members, self.jobs
        #: The engine's, so that reports are about the gangs that it decides.
        self.keys = keys
        #: The engine has one too, but puts off updates while it decides a gang.
        self.progress = GangProgress()
        #: By namespace and name.
        self.gangs: dict[GroupKey, WatchedGang] = {}
        #: The names that have changed, oldest first. `GangReporter` takes them out.
        self.changed: dict[GroupKey, None] = {}

        self._on_update, self._on_delete = update, delete
        self._members: dict[str, Member] = {}
        #: The members that the main watch shows, and the finished ones that the engine knows of.
        #: The two watches are not ordered, and a pod that was in both would count twice.
        self._unfinished: set[str] = set()
        self._finished: dict[str, FinishedMember] = {}

    @property
    def current(self) -> bool:
        """Whether members can be counted. Midway through a list, some records are old."""
        return self.members.current and self.old_members.current

    def pod_updated(self, pod: Pod) -> None:
        """Note a pod that the main watch of unfinished pods shows."""
        if pod.spec.group:
            self._unfinished.add(pod.uid)
            self._update_finished(pod.uid)
            self._mark_changed(pod.spec.group.key.pod_group)
        else:
            self.pod_deleted(pod)

    def pod_deleted(self, pod: Pod) -> None:
        """Note that a pod has left the main watch, as one does that finishes."""
        if pod.uid in self._unfinished:
            self._unfinished.remove(pod.uid)
            self._update_finished(pod.uid)
        if pod.spec.group:
            self._mark_changed(pod.spec.group.key.pod_group)

    def why_no_group(self, pod: Pod) -> str:
        """Return a sentence for a member that needs a PodGroup while none can be read, or ""."""
        needs_one = pod.spec.group and pod.spec.group.implied is None
        unavailable = self.groups.unavailable
        return f"PodGroups cannot be read: {unavailable}." if needs_one and unavailable else ""

    def _update_finished(self, uid: str) -> None:
        member = None if uid in self._unfinished else self._members.get(uid)
        old, new = self._finished.pop(uid, None), member.finished if member else None
        if new:
            self._finished[uid] = new
            if new != old:
                self.progress.set_finished(uid, new)
                self._on_update(new)
        elif old:
            self.progress.set_finished(uid, None)
            self._on_delete(old)

    def _group_updated(self, group: StoredGroup) -> None:
        gang = self._touch(group.terms.key)
        old, gang.group = gang.group, group
        if old is None or old.terms != group.terms:
            self._on_update(group.terms)

    def _group_deleted(self, group: StoredGroup) -> None:
        self._touch(group.terms.key).group = None
        self._drop_if_empty(group.terms.key)
        self._on_delete(group.terms)

    def _job_updated(self, job: Job) -> None:
        self._job_changed(job, self.progress.set_job(job.uid, job))
        self._on_update(job)

    def _job_deleted(self, job: Job) -> None:
        self._job_changed(job, self.progress.set_job(job.uid, None))
        self._on_delete(job)

    def _job_changed(self, job: Job, old: Job | None) -> None:
        named = (each.group for each in (job, old) if each and each.group)
        for key in (*self.keys.of_job(job.uid), *named):
            self._mark_changed(key.pod_group)

    def _member_updated(self, member: Member) -> None:
        self._remove(member.uid)
        if member.membership:
            self._members[member.uid] = member
            self._touch(member.membership.key.pod_group).members[member.uid] = member
        self._update_finished(member.uid)

    def _member_deleted(self, member: Member) -> None:
        # A pod that is given the other label may have come on the other watch already.
        if self._members.get(member.uid) is member:
            self._remove(member.uid)
            self._update_finished(member.uid)

    def _remove(self, uid: str) -> None:
        if (old := self._members.pop(uid, None)) and old.membership:
            del self._touch(old.membership.key.pod_group).members[uid]
            self._drop_if_empty(old.membership.key.pod_group)

    def _mark_changed(self, key: GroupKey) -> None:
        if key in self.gangs:
            self.changed[key] = None

    def _touch(self, key: GroupKey) -> WatchedGang:
        self.changed[key] = None
        return self.gangs.setdefault(key, WatchedGang())

    def _drop_if_empty(self, key: GroupKey) -> None:
        if not (self.gangs[key].group or self.gangs[key].members):
            del self.gangs[key]
