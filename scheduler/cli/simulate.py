"""`berth simulate`."""

from typing import Annotated

from typer import Option

from scheduler.cli import options


def simulate(
    files: options.Files = None,
    skip_kind: options.SkipKinds = None,
    drain: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="Cordon a node and evict its pods. May be repeated."),
    ] = None,
    lose: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Lose the nodes with this label. May be repeated."),
    ] = None,
    taint: Annotated[
        list[str] | None,
        Option(metavar="NODE=key=value:Effect", help="Taint a node. May be repeated."),
    ] = None,
    add_nodes: Annotated[
        list[int] | None,
        Option(metavar="N", help="Add this many nodes. May be repeated, each with a --like."),
    ] = None,
    like: Annotated[
        list[str] | None, Option(metavar="NODE", help="The node that --add-nodes copies.")
    ] = None,
    namespace: options.Namespace = None,
    cluster: options.ClusterFiles = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    output: options.Output = "text",
) -> None:
    """Show where pods would go if manifests were applied or nodes changed. Changes nothing."""
    from scheduler.cli import terminal
    from scheduler.cli.answer import finish, read_input_files
    from scheduler.cli.sources import open_cluster, serving_volcano
    from scheduler.model.errors import UserError
    from scheduler.simulate import simulation
    from scheduler.simulate.report import report
    from scheduler.simulate.whatifs import WhatIfs

    what_ifs = WhatIfs.parse(drain or (), lose or (), taint or (), add_nodes or (), like or ())
    if not files and what_ifs == WhatIfs():
        raise UserError("nothing to simulate: give -f, --drain, --lose, --taint or --add-nodes")
    with terminal.showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        inputs = read_input_files(files, namespace, skip_kind, source, progress)
        source = serving_volcano(source, inputs.manifests if inputs else ())
        manifests = inputs.manifests if inputs else []
        outcome = simulation.simulate(
            source.snapshot, source.policy, manifests, what_ifs, progress, source.schedulers
        )
    answer = outcome.as_json() if output == "json" else report(outcome)
    unsure = any(source.policy.missing_for(each.pod) for each in outcome.placements)
    unsure |= bool(outcome.queues) and not source.policy.knows_teams
    finish(answer, source, inputs, fine=outcome.fine and not unsure)
