"""Cures that lie with a gang's terms: its PodGroup, the label that names it, and its minimum."""

import json
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from scheduler.advice.fixes.fix import Fix
from scheduler.advice.fixes.gang_search import GangCase
from scheduler.advice.gangs.roster import in_gang, selector_of
from scheduler.advice.gangs.standing import Standing
from scheduler.advice.words import counted
from scheduler.model.groups import GROUP_LABEL, MIN_MEMBER_LABEL, PodGroup, group_label
from scheduler.model.pod import Pod

_POD_GROUP = """\
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {{namespace: {namespace}, name: {name}}}
spec: {{minMember: {size}}}
"""


def fixes_of_terms(case: GangCase) -> Iterator[Fix]:
    """They come last: a gang that starts with fewer members than it was written for may hang."""
    gang = case.standing.gang
    if not group_label(case.members[0].labels):
        yield _adopt(case)
    elif gang.terms is None:
        if meant := case.roster.group_meant(gang.key):
            peers = case.roster.labelled.get((gang.key[0], meant), ())
            yield _relabel(case, case.members, peers, meant)
        yield _create(case)
    elif case.standing.state == "Waiting" and (strays := case.roster.strays(gang.key)):
        alike = [pod for pod in strays if selector_of(pod) == selector_of(strays[0])]
        yield _relabel(case, alike, case.members, gang.key[1])
    elif not (gang.terms.problem or case.standing.starts):
        yield from _lower(case, gang.terms)


def _adopt(case: GangCase) -> Fix:
    """For pods with another scheduler's mark. Only their author knows how many they need."""
    gang = case.standing.gang
    size = len(case.members)
    after = case.assessor.assess(gang.waiting, PodGroup(gang.key[0], gang.key[1], size))
    return Fix(
        f"Give the pods the labels {GROUP_LABEL} with the gang's name, and {MIN_MEMBER_LABEL} with "
        f"the number that it needs, here {counted(size, 'member')}. {_then(case, after)}"
    )


def _relabel(case: GangCase, strays: Sequence[Pod], peers: Sequence[Pod], meant: str) -> Fix:
    roster = case.roster
    label, _, written = selector_of(strays[0]).partition("=")
    moved = (
        replace(in_gang(pod, (pod.namespace, meant)), labels={**pod.labels, label: meant})
        for pod in strays
    )
    members = filter(roster.is_member, [*peers, *moved])
    after = case.assessor.assess([roster.as_meant(pod) for pod in members])
    summary = f"Correct the label {label} from {written} to {meant}. {_then(case, after)}"
    return _labelling(case, summary, strays[0], f"{label}={meant}")


def _create(case: GangCase) -> Fix:
    gang = case.standing.gang
    namespace, name, size = gang.key[0], gang.key[1], gang.settled + len(gang.waiting)
    after = case.assessor.assess(gang.waiting, PodGroup(namespace, name, size))
    summary = (
        f"Create the PodGroup, here for the {counted(size, 'member')} at hand, or give the pods "
        f"the label {MIN_MEMBER_LABEL}. {_then(case, after)}"
    )
    text = _POD_GROUP.format(namespace=json.dumps(namespace), name=json.dumps(name), size=size)
    return Fix(summary, snippet=text)


def _lower(case: GangCase, terms: PodGroup) -> Iterator[Fix]:
    gang, after = case.standing.gang, case.standing
    if any(case.roster.as_meant(pod) is not pod for pod in case.members):
        return
    size = gang.settled + len(gang.waiting)
    if after.state == "Waiting":
        after = case.assessor.assess(gang.waiting, replace(terms, min_member=size))
    if after.state != "Fits":
        size = gang.settled + len(after.nodes)
        after = case.assessor.assess(gang.waiting, replace(terms, min_member=size))
    if after.state != "Fits" or not 0 < size < gang.min_member:
        return
    groups, membership = case.view.cluster.groups, case.members[0].spec.group
    assert membership
    declared, label = terms.key in groups.declared, membership.min_label
    what = "minMember" if declared else f"the label {label}"
    summary = (
        f"If the job can run with {counted(size, 'member')}, lower {what} "
        f"from {gang.min_member:,} to {size:,}. {case.outcome(after)}"
    )
    if len(gang.key) > 2 or len(groups.keys.named(terms.key)) > 1:
        yield Fix(summary)  # A command would change the other gangs of that name too.
        return
    if not declared:
        yield _labelling(case, summary, case.members[0], f"{label}={size}")
        return
    target, patch = (
        f"podgroups.scheduling.x-k8s.io/{terms.name}",
        f'{{"spec":{{"minMember":{size}}}}}',
    )
    yield Fix(summary, command=_command(case, "patch", target, "--type=merge", "-p", patch))


def _then(case: GangCase, after: Standing) -> str:
    if after.state == "Started":
        return "That gang has its minimum, so the pod is then judged alone."
    return "The gang then waits for members." if after.state == "Waiting" else case.outcome(after)


def _labelling(case: GangCase, summary: str, example: Pod, label: str) -> Fix:
    command = _command(case, "label", "pods", "-l", selector_of(example), "--overwrite", label)
    if command and case.subject_of(example).owner.kind != "Pod":
        summary += " The command changes the present pods, and not their template."
    return Fix(summary, command=command)


def _command(case: GangCase, *arguments: str) -> str | None:
    namespace = case.standing.gang.key[0]
    return shlex.join([*case.kubectl, "-n", namespace, *arguments]) if case.applied else None
