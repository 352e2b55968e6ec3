"""Fixes to a gang's PodGroup, the label that names it, and its minimum."""

import json
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from scheduler.diagnosis.gangs.membership import in_gang, selector_of
from scheduler.explain.fixes.change import put
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.gang_search import GangContext
from scheduler.explain.fixes.patches import patch_command
from scheduler.model.conventions.coscheduling import API, GROUP_LABEL, MIN_MEMBER_LABEL, group_label
from scheduler.model.groups import GroupKey, PodGroup
from scheduler.model.pod import Pod
from scheduler.model.words import counted
from scheduler.snapshot.gang_decisions import GangDecision
from scheduler.snapshot.managers import source_of
from scheduler.snapshot.objects import Manifest, Ref

_POD_GROUP = """\
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {{namespace: {namespace}, name: {name}}}
spec: {{minMember: {size}}}
"""


def pod_group_fixes(context: GangContext) -> Iterator[Fix]:
    """Yield those fixes. A lower minimum is a compromise: a job that lacks members may hang."""
    gang = context.decision.gang
    if not group_label(context.members[0].labels):
        yield _add_labels(context)
    elif gang.pod_group is None:
        if meant := context.membership.intended_group(gang.key):
            peers = context.membership.labelled.get(gang.key.pod_group._replace(name=meant), ())
            yield _relabel(context, context.members, peers, meant)
        yield _create(context)
    elif context.decision.state == "Waiting" and (
        mislabelled := context.membership.mislabelled(gang.key)
    ):
        alike = [pod for pod in mislabelled if selector_of(pod) == selector_of(mislabelled[0])]
        yield _relabel(context, alike, context.members, gang.key.name)
    elif not (gang.pod_group.problem or context.decision.starts):
        if context.decision.state == "Waiting":
            lacking = counted(gang.missing - len(gang.waiting), "member")
            yield Fix(f"Create the {lacking} that the gang lacks, with its label and scheduler.")
        yield from _lower(context, gang.pod_group)


def _add_labels(context: GangContext) -> Fix:
    """Return the fix for pods with another scheduler's mark. Only their author knows the size."""
    gang = context.decision.gang
    size = len(context.members)
    after = context.decider.decide(gang.waiting, PodGroup(gang.key.pod_group, size))
    return Fix(
        f"Give the pods the labels {GROUP_LABEL} with the gang's name, and {MIN_MEMBER_LABEL} with "
        f"the number that it needs, here {counted(size, 'member')}. {_outcome(context, after)}"
    )


def _relabel(
    context: GangContext, mislabelled: Sequence[Pod], peers: Sequence[Pod], meant: str
) -> Fix:
    membership = context.membership
    label, _, written = selector_of(mislabelled[0]).partition("=")
    moved = (
        replace(
            in_gang(pod, GroupKey(pod.namespace, meant, API)), labels={**pod.labels, label: meant}
        )
        for pod in mislabelled
    )
    members = filter(membership.is_member, [*peers, *moved])
    after = context.decider.decide([membership.as_intended(pod) for pod in members])
    summary = f"Correct the label {label} from {written} to {meant}. {_outcome(context, after)}"
    return _labelling(context, Fix(summary), mislabelled, label, meant, enough=after.starts)


def _create(context: GangContext) -> Fix:
    gang = context.decision.gang
    namespace, name, size = (
        gang.key.namespace,
        gang.key.name,
        gang.placed_or_done + len(gang.waiting),
    )
    after = context.decider.decide(gang.waiting, PodGroup(gang.key.pod_group, size))
    summary = (
        f"Create the PodGroup, here for the {counted(size, 'member')} at hand, or give the pods "
        f"the label {MIN_MEMBER_LABEL}. {_outcome(context, after)}"
    )
    text = _POD_GROUP.format(namespace=json.dumps(namespace), name=json.dumps(name), size=size)
    return Fix(summary, snippet=text)


def _lower(context: GangContext, terms: PodGroup) -> Iterator[Fix]:
    gang, after = context.decision.gang, context.decision
    if any(context.membership.as_intended(pod) is not pod for pod in context.members):
        return
    size = gang.placed_or_done + len(gang.waiting)
    if after.state == "Waiting":
        after = context.decider.decide(gang.waiting, replace(terms, min_member=size))
    if after.state != "Fits":
        size = gang.placed_or_done + len(after.nodes)
        after = context.decider.decide(gang.waiting, replace(terms, min_member=size))
    if after.state != "Fits" or not 0 < size < gang.min_member:
        return
    groups, membership = context.view.cluster.groups, context.members[0].spec.group
    assert membership
    declared, label = terms.key in groups.declared, membership.convention.min_label
    what = "minMember" if declared else f"the label {label}"
    summary = (
        f"If the job can run with {counted(size, 'member')}, lower {what} "
        f"from {gang.min_member:,} to {size:,}. {context.outcome(after)}"
    )
    fix = Fix(summary, compromise=True)
    if gang.key.part or len(groups.keys.named(terms.key)) > 1:
        yield fix  # A command would change the other gangs of that name too.
    elif not declared:
        alone = not gang.placed_or_done  # A gang is held to its strictest label.
        yield _labelling(context, fix, context.members, label, str(size), enough=alone)
    elif group := context.view.snapshot.get(Ref("PodGroup", terms.key.namespace, terms.key.name)):
        fix = fix._replace(snippet=f"# In the PodGroup's spec, replace:\nminMember: {size}\n")
        yield _patching(context, fix, group, ("spec", "minMember"), size, enough=True)


def _outcome(context: GangContext, after: GangDecision) -> str:
    if after.state == "Started":
        return "That gang has its minimum, so the pod is then judged alone."
    return (
        "The gang then waits for members." if after.state == "Waiting" else context.outcome(after)
    )


def _labelling(
    context: GangContext, fix: Fix, pods: Sequence[Pod], key: str, value: str, *, enough: bool
) -> Fix:
    """Give the fix a snippet, and a command if the pod is bare: no other would keep the label."""
    owner = context.subject_of(pods[0]).owner
    where = "pod" if owner.kind == "Pod" else f"{owner.kind}'s pod template"
    fix = fix._replace(
        snippet=f"# In the labels of the {where}, replace:\n{key}: {json.dumps(value)}\n"
    )
    enough = enough and owner.kind == "Pod" and len(pods) == 1
    return _patching(context, fix, owner, ("metadata", "labels", key), value, enough=enough)


def _patching(
    context: GangContext,
    fix: Fix,
    stored: Manifest,
    path: Sequence[str],
    value: object,
    *,
    enough: bool,
) -> Fix:
    """Give the fix its source, or else a command if setting that one field starts the gang."""
    document, above = stored.load(), stored.controller
    if source := f"the {above.kind} {above.name}" if above else source_of(document):
        return fix._replace(summary=f"{fix.summary} Make the change in {source}.", source=source)
    put(document, path, value)
    command = patch_command(context.kubectl, stored, document)
    return fix._replace(command=command if enough and context.applied else None)
