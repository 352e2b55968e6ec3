"""Fixes to a gang's PodGroup, the mark that names it, and its minimum."""

import json
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from scheduler.diagnosis.gangs.conventions import mark_of, minimum_path, stored_group
from scheduler.diagnosis.gangs.membership import in_gang
from scheduler.diagnosis.gangs.words import lacking_members
from scheduler.explain.fixes.change import put
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.gang_search import GangContext
from scheduler.explain.fixes.operator_fields import controller_kind, snippet_for_owner
from scheduler.explain.fixes.patches import patch_command
from scheduler.model.conventions import coscheduling, native
from scheduler.model.conventions.coscheduling import GROUP_LABEL, MIN_MEMBER_LABEL
from scheduler.model.conventions.volcano import MIN_MEMBER_ANNOTATION
from scheduler.model.groups import PodGroup
from scheduler.model.kinds import POD_GROUPS
from scheduler.model.pod import Pod
from scheduler.model.words import counted
from scheduler.snapshot.gang_decisions import GangDecision
from scheduler.snapshot.managers import source_of
from scheduler.snapshot.objects import Manifest
from scheduler.snapshot.values import dig

#: The release whose own PodGroups are `v1alpha2`.
_SERVES_THE_ALPHA = 36
_POD_GROUP = """\
apiVersion: {version}
kind: PodGroup
metadata: {{namespace: {namespace}, name: {name}}}
spec: {{{terms}}}
"""


def pod_group_fixes(context: GangContext) -> Iterator[Fix]:
    """Yield those fixes. A lower minimum is a compromise: a job that lacks members may hang."""
    gang = context.decision.gang
    if gang.convention.foreign:
        yield _add_labels(context)
    elif gang.pod_group is None:
        if meant := context.membership.intended_group(gang.key):
            peers = context.membership.labelled.get(gang.key.pod_group._replace(name=meant), ())
            yield _rename(context, context.members, peers, meant)
        yield _create(context)
    elif gang.pod_group.problem:
        yield Fix("Change what the message names, or keep the gang with a scheduler that takes it.")
    elif context.decision.state == "Waiting" and (
        mislabelled := context.membership.mislabelled(gang.key)
    ):
        alike = [pod for pod in mislabelled if mark_of(pod) == mark_of(mislabelled[0])]
        yield _rename(context, alike, context.members, gang.key.name)
    elif not context.decision.starts:
        if context.decision.state == "Waiting":
            yield from _more_members(context)
        yield from _lower(context, gang.pod_group)


def _more_members(context: GangContext) -> Iterator[Fix]:
    gang, first = context.decision.gang, context.members[0]
    if context.late:
        yield Fix(context.late.remedy)
    # The end of the answer about an operator's resource in a file says why it makes too few.
    elif context.applied or not context.subject_of(first).owner.controller:
        lacking = lacking_members(gang)
        mark = "label" if gang.key.api == coscheduling.API else "mark"
        yield Fix(f"Create the {lacking} that the gang lacks, with its {mark} and scheduler.")


def _add_labels(context: GangContext) -> Fix:
    """Return the fix for pods with another scheduler's mark. Only their author knows the size."""
    gang = context.decision.gang
    size = len(context.members)
    after = context.decider.decide(gang.waiting, PodGroup(gang.key.pod_group, size))
    return Fix(
        f"Give the pods the labels {GROUP_LABEL} with the gang's name, and {MIN_MEMBER_LABEL} with "
        f"the number that it needs, here {counted(size, 'member')}. {_outcome(context, after)}"
    )


def _rename(
    context: GangContext, mislabelled: Sequence[Pod], peers: Sequence[Pod], meant: str
) -> Fix:
    membership, mark = context.membership, mark_of(mislabelled[0])
    assert mark
    key = context.decision.gang.key.pod_group._replace(name=meant)
    label = {mark.path[2]: meant} if mark.path[1] == "labels" else {}
    moved = (replace(in_gang(pod, key), labels={**pod.labels, **label}) for pod in mislabelled)
    members = filter(membership.is_member, [*peers, *moved])
    after = context.decider.decide([membership.as_intended(pod) for pod in members])
    summary = f"Correct {mark.field} from {mark.value} to {meant}. {_outcome(context, after)}"
    return _marking(context, Fix(summary), mislabelled, mark.path, meant, enough=after.starts)


def _create(context: GangContext) -> Fix:
    gang = context.decision.gang
    key, size = gang.key.pod_group, gang.placed_or_done + len(gang.waiting)
    after = context.decider.decide(gang.waiting, PodGroup(key, size))
    summary = f"Create the PodGroup, here for the {counted(size, 'member')} at hand"
    version, terms = POD_GROUPS[key.api].api_version, f"minMember: {size}"
    if key.api == coscheduling.API:
        summary += f", or give the pods the label {MIN_MEMBER_LABEL}"
    elif key.api == native.API:
        terms = f"schedulingPolicy: {{gang: {{minCount: {size}}}}}"
        if name := dig(
            context.subject_of(context.members[0]).manifest, "spec", "priorityClassName"
        ):
            terms += f", priorityClassName: {json.dumps(name)}"
        if context.view.snapshot.minor == _SERVES_THE_ALPHA:
            version = native.OLDER_VERSION
    names = {"namespace": json.dumps(key.namespace), "name": json.dumps(key.name)}
    text = _POD_GROUP.format(version=version, terms=terms, **names)
    return Fix(f"{summary}. {_outcome(context, after)}", snippet=text)


def _lower(context: GangContext, terms: PodGroup) -> Iterator[Fix]:
    gang, after = context.decision.gang, context.decision
    if any(context.membership.as_intended(pod) is not pod for pod in context.members):
        return
    if gang.exclusive:
        return  # Its pod set needs a domain for all its pods, whatever the minimum.
    size = gang.placed_or_done + len(gang.waiting)
    if after.state == "Waiting":
        after = context.decider.decide(gang.waiting, _with_minimum(terms, size))
    if after.state != "Fits":
        size = gang.placed_or_done + len(after.nodes)
        after = context.decider.decide(gang.waiting, _with_minimum(terms, size))
    if after.state != "Fits" or not 0 < size < gang.min_member:
        return
    groups, membership = context.view.cluster.groups, context.members[0].spec.group
    assert membership
    declared, label = terms.key in groups.declared, membership.convention.min_label
    path = minimum_path(terms.key.api)
    implied_by = f"the label {label}" if label else f"the annotation {MIN_MEMBER_ANNOTATION}"
    if membership.starts_with_its_job:
        implied_by = "its parallelism"
    what = path[-1] if declared else implied_by
    summary = (
        f"If the job can run with {counted(size, 'member')}, lower {what} "
        f"from {gang.min_member:,} to {size:,}. {context.outcome(after)}"
    )
    fix = Fix(summary, compromise=True)
    if gang.key.part or len(groups.keys.named(terms.key)) > 1:
        yield fix  # A command would change the other gangs of that name too.
    elif not declared:
        alone = not gang.placed_or_done  # A gang is held to its strictest label.
        at = "metadata", "labels", label
        yield _marking(context, fix, context.members, at, str(size), enough=alone)
    elif group := stored_group(context.view.snapshot, terms.key):
        snippet = f"# In the PodGroup's {'.'.join(path[:-1])}, replace:\n{path[-1]}: {size}\n"
        mutable = group.load()["apiVersion"] != native.OLDER_VERSION
        yield patching(context, fix._replace(snippet=snippet), group, path, size, enough=mutable)


def _with_minimum(terms: PodGroup, size: int) -> PodGroup:
    """Return the terms with another minimum. Below their sum, those of the tasks do not count."""
    tasks = terms.min_task_member
    binding = sum(least for _, least in tasks) <= size
    return replace(terms, min_member=size, min_task_member=tasks if binding else ())


def _outcome(context: GangContext, after: GangDecision) -> str:
    if after.state == "Started":
        return "That gang has its minimum, so the pod is then judged alone."
    return (
        "The gang then waits for members." if after.state == "Waiting" else context.outcome(after)
    )


def _marking(
    context: GangContext,
    fix: Fix,
    pods: Sequence[Pod],
    path: Sequence[str],
    value: str,
    *,
    enough: bool,
) -> Fix:
    """Give the fix a snippet, and a command if the pod is bare: no other would keep the change."""
    owner = context.subject_of(pods[0]).owner
    where = "pod" if owner.kind == "Pod" else f"{owner.kind}'s pod template"
    fix = fix._replace(
        snippet=f"# In the {path[1]} of the {where}, replace:\n{path[2]}: {json.dumps(value)}\n"
    )
    # A pod's spec cannot be changed.
    enough = enough and owner.kind == "Pod" and len(pods) == 1 and path[0] == "metadata"
    return patching(context, fix, owner, path, value, enough=enough)


def patching(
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
    if source := f"the {controller_kind(stored)[1]} {above.name}" if above else source_of(document):
        fix = fix._replace(snippet=snippet_for_owner(stored, path, value) or fix.snippet)
        return fix._replace(summary=f"{fix.summary} Make the change in {source}.", source=source)
    put(document, path, value)
    command = patch_command(context.kubectl, stored, document)
    return fix._replace(command=command if enough and context.applied else None)
