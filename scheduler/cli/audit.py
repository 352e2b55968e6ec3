"""`berth audit`."""

import time
from typing import Annotated

from typer import Exit, Option

from scheduler.cli import options


def audit(
    files: options.Files = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Audit this namespace alone. With -f, the namespace of objects that name none.",
        ),
    ] = None,
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="Audit every namespace, as by default.")
    ] = False,
    include_system: Annotated[
        bool, Option("--include-system", help="Also audit kube-system and its like.")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        Option(
            "--ignore",
            metavar="ID[=OBJECT]",
            help="Silence a finding, everywhere or for one object. May be repeated.",
        ),
    ] = None,
    output: options.Output = "text",
    cluster: options.ClusterFiles = None,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """List the taints, and find mistakes in placement: in the cluster, or in files to apply."""
    from scheduler.advice.audit import run
    from scheduler.advice.audit.output import as_json, as_text
    from scheduler.advice.audit.silence import parse_ignores
    from scheduler.advice.manifests.files import read_manifests
    from scheduler.cli import terminal
    from scheduler.cli.sources import open_cluster

    ignores = parse_ignores(ignore or ())
    with terminal.showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        home = namespace or source.namespace
        manifests = read_manifests(files, home, progress, terminal.warn) if files else None
        scope = run.Scope(manifests, None if all_namespaces else namespace, include_system, ignores)
        report = run.audit(
            source.snapshot,
            source.policy,
            scope,
            now=time.time(),
            kubectl=source.kubectl,
            progress=progress,
        )
    terminal.print_notes(source)
    terminal.print_warnings(report.warnings)
    if output == "json":
        terminal.print_json(as_json(report))
    else:
        terminal.print_lines(as_text(report))
    raise Exit(1 if report.findings else 0)
