"""Gangs that need members which their operator creates only once other members run."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

import msgspec

from scheduler.manifests.operators.fields import CannotJudgeError
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Role
from scheduler.model import wire
from scheduler.model.conventions.membership import membership_of
from scheduler.model.groups import GroupKey, Membership, PodGroup
from scheduler.model.kinds import POD_GROUPS
from scheduler.model.words import some_of
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Ref


class Deadlock(NamedTuple):
    """The roles whose pods are never created, and why."""

    roles: list[Role]
    #: A clause, to follow "will not start: ".
    cause: str


def find_deadlock(resource: Resource) -> Deadlock | None:
    """Create the roles in the operator's order, and return those that it never comes to."""
    if not any(role.wait for role in resource.roles):
        return None
    if cycle := _never_created(resource.roles, ()):
        raise CannotJudgeError(f"its roles {some_of([r.name for r in cycle])} wait for each other")
    gangs = _gangs_of(resource)
    never = _never_created(resource.roles, gangs.values())
    existing = set(resource.roles).difference(never)
    for key, gang in gangs.items():
        late = [role for role in never if role in gang.members]
        if not gang.starts_with(existing) and late and len(late) < len(gang.members):
            if not gang.starts_with(resource.roles):
                raise CannotJudgeError(
                    f"its gang {key.name} needs more members than it makes, and some come late"
                )
            return Deadlock(never, _cause(key, gang, late))
    return None  # Any gang that is short is so for another reason, which judging it shows.


def _never_created(roles: Sequence[Role], gangs: Collection["_Gang"]) -> list[Role]:
    """Return the roles that are never due, if the pods of a gang that is short do not run."""
    existing: set[Role] = set()
    names = {role.name for role in roles}
    while True:
        short = (gang for gang in gangs if not gang.starts_with(existing))
        held = {role for gang in short for role in gang.members if role.pods * role.copies}
        waiting = names - {role.name for role in existing - held}
        if not (new := {role for role in roles if _is_due(role, waiting)} - existing):
            return [role for role in roles if role not in existing]
        existing |= new


def _is_due(role: Role, waiting: Collection[str]) -> bool:
    if not (role.wait and role.wait.roles):
        return True
    enough = any if role.wait.any_one else all
    return enough(name not in waiting for name in role.wait.roles)


class _Gang(NamedTuple):
    """A gang's terms, and the roles that are in it, each with its task."""

    terms: PodGroup
    members: dict[Role, str]

    def starts_with(self, roles: Collection[Role]) -> bool:
        """Return whether the pods of these roles are enough."""
        tasks: Counter[str] = Counter()
        for role in self.members.keys() & roles:
            tasks[self.members[role]] += role.pods * role.copies
        enough = all(tasks[task] >= least for task, least in self.terms.min_task_member)
        return enough and tasks.total() >= self.terms.min_member


def _gangs_of(resource: Resource) -> dict[GroupKey, _Gang]:
    gangs: dict[GroupKey, _Gang] = {}
    declared = cache(partial(_declared, resource))
    for role in resource.roles:
        scheduler = role.fields.text("schedulerName") or DEFAULT_SCHEDULER
        member = (
            _membership(resource, role) if resource.surroundings.keeps_gangs(scheduler) else None
        )
        terms = member.terms(declared(member.key.pod_group)) if member else None
        if member and terms and not terms.problem:
            gangs.setdefault(member.key, _Gang(terms, {})).members[role] = member.task
    return gangs


def _membership(resource: Resource, role: Role) -> Membership | None:
    metadata = role.template["metadata"] | {"namespace": resource.namespace}
    spec = {"schedulingGroup": role.spec.get("schedulingGroup")}
    try:
        pod = msgspec.convert(metadata, wire.ObjectMeta)
        member = membership_of(pod, msgspec.convert(spec, wire.MemberSpec))
    except ValueError:
        return None  # The check of its workload names the mistake.
    return member


def _declared(resource: Resource, key: GroupKey) -> PodGroup | None:
    """Return the terms that the operator, the files or the cluster give a gang, but no priority."""
    if (kind := POD_GROUPS.get(key.api)) is None:
        return None
    made = (each for each in resource.pod_groups if each["metadata"]["name"] == key.name)
    found = next(made, None) or resource.referents.find(key.api, kind.name, *key[:2])
    stored = resource.surroundings.cluster.get(Ref(kind.key, *key[:2]))
    if not (document := found or (stored and stored.load())):
        return None
    try:
        terms = kind.decode(msgspec.json.encode({"metadata": {}, "spec": document.get("spec")}))
    except ValueError:
        return None  # The check of the PodGroup names the mistake.
    return msgspec.structs.replace(terms, priority=None, may_preempt=None)


def _cause(key: GroupKey, gang: _Gang, late: list[Role]) -> str:
    early = sum(role.pods * role.copies for role in gang.members if role not in late)
    settings = some_of(list(dict.fromkeys(role.wait.setting for role in late if role.wait)))
    names = some_of([role.name for role in late])
    return (
        f"its gang {key.name} needs the pods of {names} to reach its minimum, but with {settings} "
        f"those are created only once others of the gang run. Remove that setting, or leave them "
        f"out of the minimum, which is then at most {early:,}"
    )
