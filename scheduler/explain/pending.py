"""Every Pending pod, grouped by cause."""

from collections.abc import Hashable
from typing import NamedTuple

from scheduler.diagnosis.teams import TeamStatus, team_status
from scheduler.explain.explainer import Explainer
from scheduler.explain.explanation import STARTING, Explanation
from scheduler.explain.judgement import FINE, Verdict
from scheduler.explain.questions import about_pod
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.reservations import reservation_against
from scheduler.snapshot.view import ClusterView


class Cause(NamedTuple):
    """Pending pods that wait for a like reason, in one Queue and with one standing there."""

    verdict: Verdict
    words: str
    #: The first stands for the others.
    pods: list[Pod]
    #: That of the first pod. None past the causes that were to be explained.
    explanation: Explanation | None = None


def group_pending(explainer: Explainer, namespace: str | None, explained: int) -> list[Cause]:
    """Return the causes: first those that need a change, and then those with most pods."""
    view, groups = explainer.view, dict[tuple[Verdict, str, Hashable], list[Pod]]()

    def add(pods: list[Pod], verdict: Verdict, words: str, team: TeamStatus | None) -> None:
        standing = team and (team.entitled, team.past_limit)
        key = verdict, words, (view.cluster.team_of(pods[0]), standing)
        groups.setdefault(key, []).extend(pods)

    alone, left_out = list[Pod](), list[Pod]()
    for pod in sorted((p for p in view.pending if namespace in (None, p.namespace)), key=str):
        gang = explainer.gangs.answer(pod) if explainer.gangs.membership.is_member(pod) else None
        if gang and gang.decides(pod):
            add([pod], gang.verdict, gang.cause, gang.team)
        else:
            (left_out if gang and gang.decision.starts else alone).append(pod)
    for replicas in _replicas(view, left_out):
        answer = _explain(explainer, replicas[0])
        add(replicas, answer.verdict, answer.cause, answer.team)
    waiting = _replicas(view, alone)
    for done, replicas in enumerate(waiting):
        view.progress("Judging Pending pods", done, len(waiting))
        with view.as_seen_by(replicas[0]):
            judgement = explainer.judge.judge(replicas[0])
        add(replicas, judgement.verdict, judgement.cause, judgement.team)
    starting = [p for p in view.cluster.pods if p.starting and not p.terminating]
    for pod in sorted((p for p in starting if namespace in (None, p.namespace)), key=str):
        add([pod], "Bound", STARTING, None)
    causes = [Cause(verdict, words, pods) for (verdict, words, _), pods in groups.items()]
    causes.sort(key=lambda cause: (cause.verdict in FINE, -len(cause.pods), cause.words))
    for index, cause in enumerate(causes[:explained]):
        explanation = _explain(explainer, cause.pods[0])
        if (gang := explanation.deciding_gang) and not gang.hold:
            cause = cause._replace(words=gang.cause)
        causes[index] = cause._replace(explanation=explanation)
    return causes


def _explain(explainer: Explainer, pod: Pod) -> Explanation:
    snapshot = explainer.view.snapshot
    manifest = snapshot.get(Ref("Pod", pod.namespace, pod.name))
    assert manifest
    return explainer.explain(about_pod(snapshot, manifest))


def _replicas(view: ClusterView, pods: list[Pod]) -> list[list[Pod]]:
    """Return groups of pods that no plugin can tell apart, the largest first."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in sorted(pods, key=str):
        key = pod.namespace, pod.spec, frozenset(pod.labels.items()), pod.nominated_node and pod.uid
        claims = view.framework_for(pod).plugin(DynamicResources).role(pod)
        # Of a team's replicas, only the first may fit under its limit.
        team = team_status(view.framework_for(pod), [pod])
        state = reservation_against(pod), team and team.past_limit
        alike.setdefault((key, claims, state), []).append(pod)
    return sorted(alike.values(), key=len, reverse=True)
