"""The gang that `podgroup/NAME`, or the name of an operator's resource, stands for."""

from collections.abc import Sequence

from msgspec.structs import fields

from scheduler.diagnosis.gangs.conventions import mark_for, stored_group
from scheduler.diagnosis.gangs.late_members import not_inqueue
from scheduler.explain.lookup import is_a_kind
from scheduler.explain.questions import Question, about_record
from scheduler.manifests.operators.table import OPERATORS
from scheduler.model.conventions.coscheduling import GROUP_LABELS
from scheduler.model.errors import UserError
from scheduler.model.groups import GroupKey
from scheduler.model.kinds import POD_GROUPS
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.suggest import did_you_mean
from scheduler.model.wire import GangAnnotations
from scheduler.model.words import distinct
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.values import mentioned
from scheduler.snapshot.view import Policy

_POD_GROUP = ("podgroup", "podgroups", "pg")
_VOLCANO_JOBS = "batch.volcano.sh"
_SHORT_NAMES = {"lws": "leaderworkerset", "vcjob": "job", "vj": "job"}
#: The JSON of every member has one of these.
_MARKS = (
    *GROUP_LABELS,
    '"schedulingGroup"',
    *(each.encode_name for each in fields(GangAnnotations)),
)


def about_gang(
    snapshot: Snapshot, policy: Policy, target: str, namespace: str | None
) -> Question | None:
    """Return the question for `podgroup/NAME` or a custom resource that owns members, or None."""
    prefix, _, name = target.rpartition("/")
    kind, _, api = prefix.lower().partition(".")
    if not (kind and name) or (is_a_kind(kind) and not api.endswith(_VOLCANO_JOBS)):
        return None
    near = (m for m in snapshot.of_kind("Pod") if namespace in (None, m.namespace))
    records = ((m, decode_pod(m.data)) for m in near if mentioned([m], *_MARKS))
    members = [(m, pod) for m, pod in records if pod.spec.group]
    pods = [pod for _, pod in members]
    if kind in _POD_GROUP:
        own = _members_named(snapshot, policy, name, _apis_of(api), namespace, pods)
    else:
        own = [pod for m, pod in members if _belongs_to(snapshot, m, pod, kind, name)]
        own = own or _members_by_group(snapshot, policy, kind, name, namespace, pods)
    if not own:
        return None
    if len(namespaces := {pod.namespace for pod in own}) > 1:
        raise UserError(f'"{target}" is in namespaces {distinct(namespaces)}; choose one with -n')
    first = min(own, key=lambda pod: (pod.terminating, bool(pod.node_name), pod.created, pod.name))
    return about_record(snapshot, first)


def _key_of(pod: Pod) -> GroupKey:
    assert pod.spec.group
    return pod.spec.group.key


def _apis_of(written: str) -> list[str]:
    """Return the API groups that kubectl takes the rest of `podgroup.VERSION.GROUP` to mean."""
    if not written:
        return [*POD_GROUPS, ""]
    if apis := [api for api in POD_GROUPS if api in (written, written.partition(".")[2])]:
        return apis
    raise UserError(f'Berth reads the PodGroups of {", ".join(POD_GROUPS)}, not of "{written}"')


def _belongs_to(snapshot: Snapshot, manifest: Manifest, pod: Pod, kind: str, name: str) -> bool:
    """Return whether the resource is at the top of a member's owners, or of its PodGroup's."""
    group = stored_group(snapshot, _key_of(pod))
    owners = snapshot.owner_of(manifest).controller, group.controller if group else None
    return any(_is_called(owner, kind, name) for owner in owners)


def _is_called(owner: Ref | None, kind: str, name: str) -> bool:
    return owner is not None and (owner.name, owner.kind.lower()) == (name, _singular(kind))


def _singular(kind: str) -> str:
    return _SHORT_NAMES.get(kind.removesuffix("s"), _SHORT_NAMES.get(kind, kind)).removesuffix("s")


def _members_by_group(
    snapshot: Snapshot, policy: Policy, kind: str, name: str, namespace: str | None, pods: list[Pod]
) -> list[Pod]:
    """Return the members of a resource's PodGroup. Raises `UserError` if an operator's has none."""
    for api, stored in POD_GROUPS.items():
        for group in snapshot.of_kind(stored.key):
            if namespace in (None, group.namespace) and _is_called(group.controller, kind, name):
                near = [pod for pod in pods if pod.namespace == group.namespace]
                return _members_named(snapshot, policy, group.name, [api], group.namespace, near)
    for known in (known for _, known in OPERATORS if known.lower() == _singular(kind)):
        scope = f"namespace {namespace}" if namespace else "any namespace"
        raise UserError(
            f'No PodGroup or gang of a {known} "{name}" was found in {scope}. '
            "Name one of its pods, or give its manifest with -f."
        )
    return []


def _members_named(
    snapshot: Snapshot,
    policy: Policy,
    name: str,
    apis: Sequence[str],
    namespace: str | None,
    pods: list[Pod],
) -> list[Pod]:
    """Return the members of the one PodGroup of a name. Raises `UserError` if there are none."""
    pods = [pod for pod in pods if _key_of(pod).api in apis]
    if own := [pod for pod in pods if _key_of(pod).name == name]:
        if len(found := {_key_of(pod).api for pod in own} - {""}) > 1:
            names = " or ".join(f"podgroup.{api}/{name}" for api in sorted(found))
            raise UserError(f'PodGroups of several APIs are called "{name}"; ask for {names}')
        return [pod for pod in own if _key_of(pod).api] or own
    groups = [
        (api, group)
        for api in filter(None, apis)
        for group in snapshot.of_kind(POD_GROUPS[api].key)
        if namespace in (None, group.namespace)
    ]
    marks = {_key_of(pod).name for pod in pods}
    for api, group in (each for each in groups if each[1].name == name):
        mark = mark_for(GroupKey(group.namespace, name, api))
        why = did_you_mean(name, marks).replace("Did you mean", "Is it a slip that some have")
        if not why and (late := not_inqueue(group, policy)):
            why = f" The likely cause: {late.cause}. {late.remedy}"
        raise UserError(f'PodGroup "{name}" has no unfinished pod: none has {mark}.{why}')
    scope = f"namespace {namespace}" if namespace else "any namespace"
    meant = did_you_mean(name, [*(group.name for _, group in groups), *marks])
    raise UserError(f'PodGroup "{name}" not found in {scope}.{meant}')
