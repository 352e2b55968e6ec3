"""The watches of PodGroups, Jobs and gangs' members. Every replica keeps them, leading or not.

Members with scheduler-plugins' label have watches of their own, in every phase. No selector finds
the others: those come from the main watch of pods, and once finished from one of all finished pods.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.reflector import Reflector
from scheduler.model.conventions import coscheduling, native
from scheduler.model.group_apis import GROUP_APIS
from scheduler.model.group_status.members import Member
from scheduler.model.group_status.stored import StoredGroup
from scheduler.model.groups import FinishedMember, GroupKey, GroupRecord, Job, Membership
from scheduler.model.kinds import FINISHED_POD, JOB, MEMBER, OLD_MEMBER
from scheduler.model.pod import Pod
from scheduler.state.gang_keys import GangKeys
from scheduler.state.progress import GangProgress

_Feed = Callable[[GroupRecord], None]


@dataclass(slots=True)
class WatchedGang:
    """The PodGroup and the pods that have one group name, which may be several gangs."""

    group: StoredGroup[Any] | None = None
    #: By UID.
    members: dict[str, Member] = field(default_factory=dict)
    #: Whether a member has gone that Berth evicted with all the others. `GangReporter` resets it.
    evicted: bool = False
    #: The warnings about this PodGroup's spec that have been recorded.
    warnings: frozenset[tuple[str, str]] = frozenset()


class GangWatch:
    """Watches what gangs consist of, for `GangReporter`, and passes on what the engine needs."""

    def __init__(self, client: ApiClient, update: _Feed, delete: _Feed, keys: GangKeys) -> None:
        #: By API group.
        self.groups = {
            name: Reflector(client, api.kind, self._group_updated, self._group_deleted)
            for name, api in GROUP_APIS.items()
        }
        handlers = self._member_updated, self._member_deleted
        self.members, self.old_members = (
            Reflector(client, kind, *handlers, keep=lambda pod: _by_label(pod.membership))
            for kind in (MEMBER, OLD_MEMBER)
        )
        self.finished = Reflector(
            client,
            FINISHED_POD,
            *handlers,
            keep=lambda pod: _by_other_mark(pod.membership),
            only_with=[each for name, each in self.groups.items() if name != coscheduling.API],
        )
        self.jobs = Reflector(client, JOB, self._job_updated, self._job_deleted)
        pods = self.members, self.old_members, self.finished
        self.reflectors: tuple[Reflector[Any], ...] = *self.groups.values(), *pods, self.jobs
        #: The engine's, so that reports are about the gangs that it decides.
        self.keys = keys
        #: The engine has one too, but puts off updates while it decides a gang.
        self.progress = GangProgress()
        #: By the key of their PodGroup.
        self.gangs: dict[GroupKey, WatchedGang] = {}
        #: The names that have changed, oldest first. `GangReporter` takes them out.
        self.changed: dict[GroupKey, None] = {}

        self._on_update, self._on_delete = update, delete
        #: By UID: the members in `gangs`, and those that this object's own watches show.
        self._members: dict[str, Member] = {}
        self._watched: dict[str, Member] = {}
        #: The members that the main watch shows, with a record unless they have the label, and the
        #: finished ones that the engine knows of. The watches are not ordered, and a pod that was
        #: in both would count twice.
        self._unfinished: dict[str, Member | None] = {}
        self._finished: dict[str, FinishedMember] = {}

    def is_current(self, api: str) -> bool:
        """Return whether an API's members can be counted. Midway through a list, some are old."""
        if api == coscheduling.API:
            return self.members.current and self.old_members.current
        return self.finished.current or not (api and self.groups[api].is_served)

    def group_of(self, key: GroupKey) -> StoredGroup[Any] | None:
        """Return a gang's PodGroup with the API version to write it in, if it has one."""
        gang = self.gangs.get(key.pod_group)
        if not (gang and gang.group):
            return None
        return replace(gang.group, api_version=self.groups[key.api].api_version)

    def pod_updated(self, pod: Pod) -> None:
        """Note a pod that the main watch of unfinished pods shows."""
        if group := pod.spec.group:
            self._unfinished[pod.uid] = Member.of(pod) if _by_other_mark(group) else None
            self._refresh(pod.uid)
            self._mark_changed(group.key.pod_group, evicted=pod.gang_evicted and pod.terminating)
        else:
            self.pod_deleted(pod)

    def pod_deleted(self, pod: Pod) -> None:
        """Note that a pod has left the main watch, as one does that finishes."""
        if pod.uid in self._unfinished:
            del self._unfinished[pod.uid]
            self._refresh(pod.uid)
        if pod.spec.group:
            self._mark_changed(pod.spec.group.key.pod_group, evicted=pod.gang_evicted)

    def why_no_group(self, pod: Pod) -> str:
        """Return a sentence for a member that needs a PodGroup while none can be read, or ""."""
        member = pod.spec.group
        groups = self.groups.get(member.key.api) if member and member.implied is None else None
        if not (groups and (why := groups.unavailable)):
            return ""
        if groups.is_absent and groups.kind.group == native.API:
            why = f"the API server serves neither {native.API_VERSION} nor {native.OLDER_VERSION}"
        return f"PodGroups cannot be read: {why}."

    def _refresh(self, uid: str) -> None:
        """Bring a pod's place in `gangs`, and what the engine knows of its end, up to date."""
        member = self._unfinished.get(uid) or self._watched.get(uid)
        old = self._members.pop(uid, None)
        if old and old.membership:
            del self._touch(old.membership.key.pod_group).members[uid]
        if member and member.membership:
            self._members[uid] = member
            self._touch(member.membership.key.pod_group).members[uid] = member
        if old and old.membership:
            self._drop_if_empty(old.membership.key.pod_group)
        self._set_finished(uid, member.finished if member and uid not in self._unfinished else None)

    def _set_finished(self, uid: str, new: FinishedMember | None) -> None:
        old = self._finished.pop(uid, None)
        if new:
            self._finished[uid] = new
            if new != old:
                self.progress.set_finished(uid, new)
                self._on_update(new)
        elif old:
            self.progress.set_finished(uid, None)
            self._on_delete(old)

    def _group_updated(self, group: StoredGroup[Any]) -> None:
        gang = self._touch(group.terms.key)
        old, gang.group = gang.group, group
        if old is None or old.terms != group.terms:
            self._on_update(group.terms)

    def _group_deleted(self, group: StoredGroup[Any]) -> None:
        gang = self._touch(group.terms.key)
        gang.group, gang.evicted, gang.warnings = None, False, frozenset()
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
        self._watched[member.uid] = member
        self._refresh(member.uid)

    def _member_deleted(self, member: Member) -> None:
        # A pod that is given another mark may have come on another watch already.
        if self._watched.get(member.uid) is member:
            del self._watched[member.uid]
            self._refresh(member.uid)

    def _mark_changed(self, key: GroupKey, *, evicted: bool = False) -> None:
        if key in self.gangs:
            self._touch(key).evicted |= evicted

    def _touch(self, key: GroupKey) -> WatchedGang:
        self.changed[key] = None
        return self.gangs.setdefault(key, WatchedGang())

    def _drop_if_empty(self, key: GroupKey) -> None:
        if not (self.gangs[key].group or self.gangs[key].members):
            del self.gangs[key]


def _by_label(membership: Membership | None) -> bool:
    return membership is not None and membership.key.api == coscheduling.API


def _by_other_mark(membership: Membership | None) -> bool:
    return membership is not None and not (membership.foreign or _by_label(membership))
