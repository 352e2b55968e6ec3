"""The three questions of `berth explain`: about files, one object, or every Pending pod."""

from collections.abc import Iterable
from itertools import chain

from scheduler.cli.sources import OpenedCluster
from scheduler.explain.as_json import cause_json, explanation_json
from scheduler.explain.as_text import explanation_lines, overview_lines, several_lines
from scheduler.explain.explainer import Explainer
from scheduler.explain.explanation import Explanation
from scheduler.explain.gang_lookup import about_gang
from scheduler.explain.gang_questions import with_peers
from scheduler.explain.judgement import FINE
from scheduler.explain.lookup import look_up
from scheduler.explain.pending import group_pending
from scheduler.explain.questions import Question, about_files, about_object
from scheduler.explain.resources import answer_resources, resource_lines
from scheduler.explain.simulated import by_workload, harm_done
from scheduler.manifests.custom import Remarks
from scheduler.model.errors import UserError
from scheduler.simulate.simulation import simulate
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS
from scheduler.snapshot.objects import Json, Manifest
from scheduler.snapshot.running_volcano import left_to_volcano
from scheduler.snapshot.view import ClusterView, Progress

#: How many causes of Pending pods get their nodes and fixes worked out. Arbitrary.
_EXPLAINED_CAUSES = {"text": 8, "json": 20}
#: JSON or lines of text, and whether all is well.
_Answer = tuple[Json | Iterable[str], bool]


class Explanations:
    """Answers one question about a cluster, in the form that `-o` names."""

    def __init__(self, source: OpenedCluster, output: str, progress: Progress) -> None:
        self._source, self._output, self._progress = source, output, progress
        self._snapshot, self._policy = source.snapshot, source.policy
        # An old snapshot does not show whether a tool manages an object, so it gets no command.
        self._kubectl = () if source.snapshot.outdated else source.kubectl
        #: The claims that exist, before a question adds any.
        claims = source.snapshot.of_kind("PersistentVolumeClaim")
        self._claims = {(claim.namespace, claim.name) for claim in claims}
        #: What else would go wrong if the files of `of_files` were applied.
        self.harm: list[str] = []

    def of_files(self, manifests: list[Manifest], remarks: Remarks) -> _Answer:
        """Explain each pod and workload among objects that are yet to be applied."""
        snapshot, schedulers = self._snapshot, self._source.schedulers
        outcome = simulate(snapshot, self._policy, manifests, None, self._progress, schedulers)
        self.harm = harm_done(outcome)
        if not any(each.kind in PODS_AND_WORKLOADS for each in manifests):
            answer, fine = self._answer([])
            if outcome.queues and not isinstance(answer, dict):
                answer = [*answer, "berth simulate shows what their Queues would do."]
            return answer, fine
        simulated = by_workload(outcome)
        answer, fine = self._answer(self._explain(about_files(snapshot, manifests, simulated)))
        resources = answer_resources(remarks, simulated)
        if not isinstance(answer, dict):
            return chain(resource_lines(resources), answer), fine
        return answer | ({"resources": [r.as_json() for r in resources]} if resources else {}), fine

    def of_target(self, target: str, scope: str | None, namespace: str | None) -> _Answer:
        """Explain the pod, workload or gang of that name in `scope`. `namespace` is from `-n`."""
        snapshot = self._snapshot
        gang = about_gang(snapshot, self._policy, target, scope)
        found = self._explain([gang or about_object(snapshot, look_up(snapshot, target, scope))])
        # NAMESPACE/POD names a namespace too.
        if namespace and (own := found[0].question.subject.pod.namespace) != namespace:
            raise UserError(f"-n {namespace} cannot be used with a pod of namespace {own}")
        return self._answer(found)

    def of_pending(self, namespace: str | None) -> _Answer:
        """Explain the Pending pods of one namespace or all, grouped by cause."""
        view = ClusterView(self._snapshot, self._policy, self._progress)
        explainer = Explainer(view, self._source.schedulers, self._kubectl)
        causes = group_pending(explainer, namespace, _EXPLAINED_CAUSES[self._output])
        fine = all(cause.verdict in FINE for cause in causes)
        fine &= not any(self._policy.missing_for(cause.pods[0]) for cause in causes)
        if self._output == "json":
            each = [cause_json(cause) for cause in causes]
            return {"explanations": each, "configuration": self._policy.origin}, fine
        elsewhere = sum(namespace not in (None, pod.namespace) for pod in view.pending)
        names = {pod.spec.scheduler_name for cause in causes for pod in cause.pods}
        notes = left_to_volcano(self._policy, names)
        return overview_lines(causes, namespace, elsewhere, notes), fine

    def _explain(self, questions: list[Question]) -> list[Explanation]:
        questions = with_peers(self._snapshot, questions)
        view = ClusterView(self._snapshot, self._policy, self._progress)
        explainer = Explainer(view, self._source.schedulers, self._kubectl, self._claims)
        explanations = []
        for done, question in enumerate(questions):
            self._progress("Explaining", done, len(questions))
            explanations.append(explainer.explain(question))
        return explanations

    def _answer(self, explanations: list[Explanation]) -> _Answer:
        one = len(explanations) == 1
        fine = all(explanation.fine for explanation in explanations)
        fine &= not any(self._policy.missing_for(e.question.subject.pod) for e in explanations)
        if self._output == "json":
            each = [explanation_json(explanation) for explanation in explanations]
            answer = each[0] if one else {"explanations": each}
            return answer | {"configuration": self._policy.origin}, fine
        if not explanations:
            return ["The files hold no pod or workload that Berth judges."], fine
        return explanation_lines(explanations[0]) if one else several_lines(explanations), fine
