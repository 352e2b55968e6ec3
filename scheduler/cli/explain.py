"""`berth explain`."""

import gc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from scheduler.cli import options
from scheduler.model.errors import UserError

if TYPE_CHECKING:
    from scheduler.cli.answer import Given
    from scheduler.cli.sources import Source
    from scheduler.explain.explanation import Explanation
    from scheduler.explain.questions import Question
    from scheduler.snapshot.objects import Json
    from scheduler.snapshot.view import Progress

#: How many causes of Pending pods get their nodes and fixes worked out. Arbitrary.
_EXPLAINED_CAUSES = {"text": 8, "json": 20}
_ALLOCATIONS_PER_COLLECTION = 100_000


def explain(
    target: Annotated[
        list[str] | None,
        Argument(
            metavar="POD | KIND/NAME",
            help="A pod, a workload or a PodGroup. With neither this nor -f, every Pending pod.",
            show_default=False,
        ),
    ] = None,
    files: options.Files = None,
    skip_kind: options.SkipKinds = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = "text",
    cluster: options.ClusterFiles = None,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Say why a pod is Pending and how to fix it, or where it would go."""
    # Nearly all that is allocated from here on stays, so frequent collections only cost time.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    from scheduler.cli.answer import finish, read_given
    from scheduler.cli.sources import open_cluster
    from scheduler.cli.terminal import showing_progress
    from scheduler.snapshot.namespaces import check_namespace

    if target and files:
        raise UserError("give either a name or -f, not both")
    if target and (len(target) > 2 or (len(target) == 2 and "/" in "".join(target))):
        raise UserError("give one pod or workload, as POD or KIND/NAME")
    with showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        scope = None if all_namespaces else namespace or source.namespace
        given = read_given(files, namespace, skip_kind, source, progress)
        harm: list[str] = []
        if given:
            explanations, harm = _of_files(source, given, progress)
            answer, fine = _about(explanations, source, output)
        elif target:
            explanations = _of_target(source, "/".join(target), scope, progress)
            # NAMESPACE/POD names a namespace too.
            own = explanations[0].question.subject.pod.namespace
            if namespace and own != namespace:
                raise UserError(f"-n {namespace} cannot be used with a pod of namespace {own}")
            answer, fine = _about(explanations, source, output)
        else:
            check_namespace(source.snapshot, namespace)
            answer, fine = _about_pending(source, scope, output, progress)
    fine = fine and not (harm or source.policy.missing_plugins)
    finish(answer, source, given, fine=fine, warnings=harm)


def _of_files(
    source: "Source", given: "Given", progress: "Progress"
) -> "tuple[list[Explanation], list[str]]":
    """Return one for each workload, and what else would go wrong if the files were applied."""
    from scheduler.explain.questions import about_files
    from scheduler.explain.simulated import by_workload, harm_done
    from scheduler.simulate.simulation import simulate

    snapshot, manifests, claims = source.snapshot, given.manifests, _claims_of(source)
    outcome = simulate(snapshot, source.policy, manifests, None, progress, source.schedulers)
    harm = harm_done(outcome)
    if not given.has_workloads:
        return [], harm
    questions = about_files(snapshot, manifests, by_workload(outcome))
    return _answers(source, questions, claims, progress), harm


def _of_target(
    source: "Source", target: str, namespace: str | None, progress: "Progress"
) -> "list[Explanation]":
    from scheduler.explain.gang_questions import about_gang
    from scheduler.explain.lookup import look_up
    from scheduler.explain.questions import about_object

    snapshot, claims = source.snapshot, _claims_of(source)
    gang = about_gang(snapshot, target, namespace)
    question = gang or about_object(snapshot, look_up(snapshot, target, namespace))
    return _answers(source, [question], claims, progress)


def _kubectl(source: "Source") -> tuple[str, ...]:
    """Return how a printed command starts, or nothing where none would be safe.

    An old snapshot does not show whether a tool manages an object, and a plugin that is left out
    might reject the changed pod.
    """
    return () if source.snapshot.outdated or source.policy.missing_plugins else source.kubectl


def _claims_of(source: "Source") -> set[tuple[str, str]]:
    """Return the claims that exist, to be asked before a question adds any."""
    return {(c.namespace, c.name) for c in source.snapshot.of_kind("PersistentVolumeClaim")}


def _answers(
    source: "Source",
    questions: "list[Question]",
    claims: set[tuple[str, str]],
    progress: "Progress",
) -> "list[Explanation]":
    from scheduler.explain.explainer import Explainer
    from scheduler.explain.gang_questions import with_peers
    from scheduler.snapshot.view import ClusterView

    snapshot = source.snapshot
    questions = with_peers(snapshot, questions)
    view = ClusterView(snapshot, source.policy, progress)
    explainer = Explainer(view, source.schedulers, _kubectl(source), claims)
    explanations = []
    for done, question in enumerate(questions):
        progress("Explaining", done, len(questions))
        explanations.append(explainer.explain(question))
    return explanations


def _about(
    explanations: "list[Explanation]", source: "Source", output: str
) -> "tuple[Json | Iterable[str], bool]":
    """The answer, and whether all is well."""
    from scheduler.explain.as_json import explanation_json
    from scheduler.explain.as_text import explanation_lines, several_lines

    one = len(explanations) == 1
    fine = all(explanation.fine for explanation in explanations)
    if output == "json":
        each = [explanation_json(explanation) for explanation in explanations]
        answer = each[0] if one else {"explanations": each}
        return answer | {"configuration": source.policy.origin}, fine
    if not explanations:
        return ["The files hold no pod or workload that Berth judges."], fine
    return explanation_lines(explanations[0]) if one else several_lines(explanations), fine


def _about_pending(
    source: "Source", namespace: str | None, output: str, progress: "Progress"
) -> "tuple[Json | Iterable[str], bool]":
    from scheduler.explain.as_json import cause_json
    from scheduler.explain.as_text import overview_lines
    from scheduler.explain.explainer import Explainer
    from scheduler.explain.judgement import FINE
    from scheduler.explain.pending import group_pending
    from scheduler.snapshot.view import ClusterView

    view = ClusterView(source.snapshot, source.policy, progress)
    explainer = Explainer(view, source.schedulers, _kubectl(source))
    causes = group_pending(explainer, namespace, _EXPLAINED_CAUSES[output])
    fine = all(cause.verdict in FINE for cause in causes)
    if output == "json":
        each = [cause_json(cause) for cause in causes]
        return {"explanations": each, "configuration": source.policy.origin}, fine
    elsewhere = sum(namespace not in (None, pod.namespace) for pod in view.pending)
    return overview_lines(causes, namespace, elsewhere), fine
