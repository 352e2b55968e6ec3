"""`berth snapshot`."""

from typing import Annotated, Literal

from typer import Option

from scheduler.cli.options import ClusterFiles, Config, Context, Kubeconfig


def snapshot(
    cluster: ClusterFiles = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Config = None,
    output: Annotated[
        Literal["json", "yaml", "text"],
        Option("--output", "-o", help="JSON is far quicker to write and to read. text is YAML."),
    ] = "json",
) -> None:
    """Print what scheduling reads of the cluster, as a List for --cluster."""
    from scheduler.cli import terminal
    from scheduler.cli.sources import open_cluster
    from scheduler.snapshot import export

    with terminal.showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        items = export.items_of(source.snapshot, source.policy.configuration.plugins)
        if output == "json":
            terminal.print_json_lines(export.as_json(items, progress))
        else:
            terminal.print_lines(export.as_yaml(items, progress))
    terminal.print_warnings(source.warnings)
    if config:
        terminal.print_warnings(["a snapshot does not hold --config: pass it again with --cluster"])
