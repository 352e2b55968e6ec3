"""The whole answer about one pod."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from scheduler.advice.explain.holds import Holds
from scheduler.advice.explain.judgement import FINE, Judge, Judgement, Verdict
from scheduler.advice.explain.new_claims import bind_new_claims
from scheduler.advice.explain.questions import Question
from scheduler.advice.fixes.fix import Fix
from scheduler.advice.fixes.search import find_fixes
from scheduler.advice.subject import Subject
from scheduler.advice.view import ClusterView
from scheduler.model.mounts import ClaimKey
from scheduler.state.trial import Trial

#: The cause of a pod that has its node, and whose phase is Pending all the same.
STARTING = "bound to a node, but not started; this is not a matter of scheduling"


class Explanation(NamedTuple):
    question: Question
    judgement: Judgement
    fixes: list[Fix]
    #: What else the reader should know, a sentence or two each.
    notes: list[str]

    @property
    def verdict(self) -> Verdict:
        return "Bound" if self.question.bound_to else self.judgement.verdict

    @property
    def fine(self) -> bool:
        return self.verdict in FINE

    @property
    def cause(self) -> str:
        if self.question.bound_to:
            return STARTING if self.judgement.pod.starting else "bound to a node"
        if self.verdict == "Fits" and not self.question.exists:
            return "fits"
        return self.judgement.cause


class Explainer:
    def __init__(
        self,
        view: ClusterView,
        schedulers: Mapping[str, bool] | None = None,
        kubectl: Sequence[str] = ("kubectl",),
        existing_claims: Container[ClaimKey] | None = None,
    ) -> None:
        """`existing_claims` are those that no question added. By default, none added any."""
        self.view, self._holds = view, Holds(view, schedulers)
        self.judge = Judge(view, self._holds)
        self._schedulers, self._kubectl = schedulers or {}, kubectl
        self._existing = view.cluster.volumes.claims if existing_claims is None else existing_claims

    def explain(self, question: Question) -> Explanation:
        cluster, subject = self.view.cluster, question.subject
        with Trial(cluster) as trial:
            for pod in question.displaced:
                trial.delete(pod)
                trial.withdraw_nomination(pod.uid)
            assumed = list(bind_new_claims(cluster.volumes, trial, subject.pod, self._existing))
            judgement = self.judge.judge(subject.pod, exists=question.exists)
            fine = question.bound_to or judgement.verdict in FINE
            fixes = [] if fine else self._fixes(subject, judgement)
        notes = [*question.notes, *assumed, *_caveats(judgement)]
        if not question.exists:
            doubts = (hold.reason for hold in self._holds.of(subject.pod) if hold.presumed)
            notes += (f"As things stand, {doubt}." for doubt in doubts)
        return Explanation(question, judgement, fixes, notes)

    def _fixes(self, subject: Subject, judgement: Judgement) -> list[Fix]:
        pod, schedulers = judgement.pod, dict(self._schedulers)
        if any(hold.presumed for hold in judgement.holds):
            schedulers[pod.spec.scheduler_name] = False
        self.view.progress("Looking for fixes", 0, None)
        subject = subject._replace(pod=pod)
        return find_fixes(subject, self.view, schedulers=schedulers, kubectl=self._kubectl)


def _caveats(judgement: Judgement) -> Iterator[str]:
    pod, scheduler = judgement.pod, judgement.pod.spec.scheduler_name
    if judgement.unevaluated:
        yield judgement.partial
    if pod.node_name:
        yield "With nodeName set, no scheduler sees the pod: its kubelet admits or rejects it."
    if pod.nominated_node:
        yield f"The pod is nominated for {pod.nominated_node}, where room is kept for it."
    said = pod.scheduled_condition
    if judgement.verdict == "Fits" and said and said.message and not pod.nominated_node:
        yield f"When {scheduler} last tried the pod, it said: {said.message}"
