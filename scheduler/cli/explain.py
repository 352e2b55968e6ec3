"""`berth explain`."""

import gc
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from scheduler.cli import options
from scheduler.model.errors import UserError

if TYPE_CHECKING:
    from scheduler.advice.explain.explanation import Explanation
    from scheduler.advice.snapshot import Manifest
    from scheduler.advice.view import Progress
    from scheduler.cli.sources import Source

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
    from scheduler.advice.manifests.files import read_manifests
    from scheduler.cli.sources import open_cluster
    from scheduler.cli.terminal import print_notes, showing_progress, warn

    if target and files:
        raise UserError("give either a name or -f, not both")
    if target and (len(target) > 2 or (len(target) == 2 and "/" in "".join(target))):
        raise UserError("give one pod or workload, as POD or KIND/NAME")
    if all_namespaces and (namespace or files):
        raise UserError(f"-A cannot be used with {'-n' if namespace else '-f'}")
    with showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        scope = None if all_namespaces else namespace or source.namespace
        if target or files:
            subjects = (
                read_manifests(files, scope, progress, warn) if files else "/".join(target or ())
            )
            fine = _print(_explanations(source, subjects, scope, progress), source, output)
        else:
            fine = _print_pending(source, scope, output, progress)
        print_notes(source)
    raise Exit(0 if fine else 1)


def _explanations(
    source: "Source", subjects: "str | list[Manifest]", namespace: str | None, progress: "Progress"
) -> "list[Explanation]":
    from scheduler.advice.explain.explanation import Explainer
    from scheduler.advice.explain.gang_questions import about_gang, with_peers
    from scheduler.advice.explain.lookup import look_up
    from scheduler.advice.explain.questions import about_files, about_object
    from scheduler.advice.view import ClusterView

    snapshot = source.snapshot
    claims = {(each.namespace, each.name) for each in snapshot.of_kind("PersistentVolumeClaim")}
    if isinstance(subjects, str):
        gang = about_gang(snapshot, subjects, namespace)
        questions = [gang or about_object(snapshot, look_up(snapshot, subjects, namespace))]
    else:
        questions = about_files(snapshot, subjects)
    questions = with_peers(snapshot, questions)
    view = ClusterView(snapshot, source.policy, progress)
    explainer = Explainer(view, source.schedulers, source.kubectl, claims)
    explanations = []
    for done, question in enumerate(questions):
        progress("Explaining", done, len(questions))
        explanations.append(explainer.explain(question))
    return explanations


def _print(explanations: "list[Explanation]", source: "Source", output: str) -> bool:
    from scheduler.advice.explain.as_json import explanation_json
    from scheduler.advice.explain.as_text import explanation_lines, several_lines
    from scheduler.cli.terminal import print_json, print_lines

    one = len(explanations) == 1
    if output == "json":
        each = [explanation_json(explanation) for explanation in explanations]
        answer = each[0] if one else {"explanations": each}
        print_json(answer | {"configuration": source.policy.origin})
    else:
        print_lines(explanation_lines(explanations[0]) if one else several_lines(explanations))
    return all(explanation.fine for explanation in explanations)


def _print_pending(
    source: "Source", namespace: str | None, output: str, progress: "Progress"
) -> bool:
    from scheduler.advice.explain.as_json import cause_json
    from scheduler.advice.explain.as_text import overview_lines
    from scheduler.advice.explain.explanation import Explainer
    from scheduler.advice.explain.judgement import FINE
    from scheduler.advice.explain.pending import group_pending
    from scheduler.advice.view import ClusterView
    from scheduler.cli.terminal import print_json, print_lines

    view = ClusterView(source.snapshot, source.policy, progress)
    explainer = Explainer(view, source.schedulers, source.kubectl)
    causes = group_pending(explainer, namespace, _EXPLAINED_CAUSES[output])
    if output == "json":
        each = [cause_json(cause) for cause in causes]
        print_json({"explanations": each, "configuration": source.policy.origin})
    else:
        elsewhere = sum(namespace not in (None, pod.namespace) for pod in view.pending)
        print_lines(overview_lines(causes, namespace, elsewhere))
    return all(cause.verdict in FINE for cause in causes)
