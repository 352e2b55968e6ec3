"""How many of a gang's members have succeeded, going by finished pods and Jobs' status."""

import math
from collections import Counter
from collections.abc import Iterable

from scheduler.model.groups import FinishedMember, GroupKey, Job, Membership, PodGroup
from scheduler.state.cleanup import count_down, remove_nested

#: Arbitrary: with more Jobs under one name, each counts only its own completions.
MOST_JOBS = 100


class GangProgress:
    """The Jobs and the finished members, from which a gang's succeeded members are counted."""

    def __init__(self) -> None:
        #: By UID, whether or not their template names a gang: a webhook may label their pods.
        self.jobs: dict[str, Job] = {}
        self._jobs_named: dict[GroupKey, dict[str, Job]] = {}
        self._finished: dict[str, FinishedMember] = {}
        #: By the key of their PodGroup and the UID of their controller, and then by task too.
        self._succeeded: Counter[tuple[GroupKey, str]] = Counter()
        self._by_task: Counter[tuple[GroupKey, str, str]] = Counter()

    def done(self, memberships: Iterable[Membership], declared: PodGroup | None) -> int:
        """Return how many members have succeeded in the run that these, of one gang, belong to.

        `declared` is the PodGroup of its name. A Job's status counts deleted pods too.
        """
        runs = {membership.owner: membership for membership in memberships}
        done = 0
        for owner, membership in runs.items():
            pods, job = self._succeeded[membership.key.pod_group, owner], self.jobs.get(owner)
            done += job.retired(pods) if job else pods
        return done + self._done_by_other_jobs(runs, declared)

    def done_of(self, task: str, memberships: Iterable[Membership]) -> int:
        """Return how many members of one task have succeeded in the run that these belong to."""
        runs = {(membership.key.pod_group, membership.owner) for membership in memberships}
        return sum(self._by_task[(*run, task)] for run in runs)

    def _done_by_other_jobs(self, runs: dict[str, Membership], declared: PodGroup | None) -> int:
        """Return what the Jobs have done that form one gang with these, as a launcher does."""
        own = [self.jobs[owner] for owner in runs if owner in self.jobs]
        named = self._jobs_named.get(runs[own[0].uid].key, {}) if own else {}
        if not 1 < len(named) <= MOST_JOBS:
            return 0
        terms = (membership.terms(declared) for membership in runs.values())
        minimum = max((each.min_member for each in terms if each), default=0)
        others = [job for job in named.values() if job.uid not in runs and job.size < minimum]
        active = [job for job in others if math.isinf(job.ended)]
        # Jobs that have ended may be of an earlier run. They count only if these were there by
        # then, and only for members that no active Job can supply.
        began = min(job.created for job in own)
        ended = sum(job.retired() for job in others if began < job.ended < math.inf)
        lacking = max(0, minimum - sum(job.size for job in (*own, *active)))
        return sum(job.retired() for job in active) + min(ended, lacking)

    def set_finished(self, uid: str, member: FinishedMember | None) -> FinishedMember | None:
        """Add, replace or delete a finished pod, and return the previous record."""
        old = self._finished.pop(uid, None)
        if old and old.did_its_part:
            self._count(old.membership, -1)
        if member:
            self._finished[uid] = member
            if member.did_its_part:
                self._count(member.membership, +1)
        return old

    def _count(self, membership: Membership, change: int) -> None:
        run = membership.key.pod_group, membership.owner
        count_down(self._succeeded, run, -change)
        count_down(self._by_task, (*run, membership.task), -change)

    def set_job(self, uid: str, job: Job | None) -> Job | None:
        """Add, replace or delete a Job, and return the previous record."""
        old = self.jobs.pop(uid, None)
        if old and old.group:
            remove_nested(self._jobs_named, old.group, uid)
        if job:
            self.jobs[uid] = job
            if job.group:
                self._jobs_named.setdefault(job.group, {})[uid] = job
        return old
