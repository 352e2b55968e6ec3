"""`berth top`."""

import time
from typing import Annotated

from typer import Option

from scheduler.cli import options
from scheduler.model.errors import UserError

_NO_TIME = "the files have no Lease to tell their time, so waits are measured up to now"


def top(
    watch: Annotated[
        bool, Option("--watch", "-w", help="Follow the cluster until Ctrl-C.")
    ] = False,
    every_team: Annotated[
        bool, Option("--all", help="Show every team in full, even if the screen must scroll.")
    ] = False,
    output: options.Output = "text",
    cluster: options.ClusterFiles = None,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what each team holds and waits for, and what is left of each model of accelerator."""
    from scheduler.cli import terminal, top_display
    from scheduler.cli.sources import open_cluster
    from scheduler.top.as_json import as_json
    from scheduler.top.overview import overview_of, taken_at

    if every_team and output == "json":
        raise UserError("--all cannot be used with -o json: that always has every team")
    with terminal.showing_progress() as progress:
        now = time.time()
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        overview = overview_of(source.snapshot, source.policy, progress)
    warnings = list(source.warnings)
    if cluster and (taken := taken_at(source.snapshot)):
        now = taken
    elif cluster and any(team.waiting.since < now for team in overview.teams):
        warnings.append(_NO_TIME)
    terminal.print_note(f"Configuration: {source.policy.origin}")
    terminal.print_warnings(warnings)

    if watch:
        from scheduler.kube.client.credentials import load_credentials
        from scheduler.top.frames import frames
        from scheduler.top.mirror import Mirror

        mirror = Mirror(load_credentials(kubeconfig, context), source.snapshot)
        with mirror.running():
            top_display.follow(frames(mirror, source.policy, overview), output, warnings)
    elif output == "json":
        terminal.print_json(as_json(overview, now) | {"warnings": warnings})
    else:
        top_display.show(overview, now, whole=every_team, lines_above=1 + len(warnings))
