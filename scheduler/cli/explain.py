"""`berth explain`."""

import gc
from typing import Annotated

from typer import Argument

from scheduler.cli import options
from scheduler.model.errors import UserError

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
    from scheduler.cli.answer import finish, read_input_files
    from scheduler.cli.explanations import Explanations
    from scheduler.cli.sources import open_cluster, serving_volcano
    from scheduler.cli.terminal import showing_progress

    if target and files:
        raise UserError("give either a name or -f, not both")
    if target and (len(target) > 2 or (len(target) == 2 and "/" in "".join(target))):
        raise UserError("give one pod or workload, as POD or KIND/NAME")
    with showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        scope = None if all_namespaces else namespace or source.namespace
        inputs = read_input_files(files, namespace, skip_kind, source, progress)
        source = serving_volcano(source, inputs.manifests if inputs else ())
        explanations = Explanations(source, output, progress)
        if inputs:
            answer, fine = explanations.of_files(inputs.manifests, inputs.remarks)
        elif target:
            answer, fine = explanations.of_target("/".join(target), scope, namespace)
        else:
            source.snapshot.check_namespace(namespace)
            answer, fine = explanations.of_pending(scope)
    fine = fine and not explanations.harm
    finish(answer, source, inputs, fine=fine, warnings=explanations.harm)
