"""`berth audit`."""

import time
from typing import Annotated

from typer import Option

from scheduler.cli import options


def audit(
    files: options.Files = None,
    skip_kind: options.SkipKinds = None,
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
    from scheduler.audit import run
    from scheduler.audit.output import as_json, as_text
    from scheduler.audit.silence import parse_ignores
    from scheduler.cli import terminal
    from scheduler.cli.answer import finish, read_input_files
    from scheduler.cli.sources import open_cluster, serving_volcano

    ignores = parse_ignores(ignore or ())
    with terminal.showing_progress() as progress:
        source = open_cluster(cluster, kubeconfig, context, config, progress)
        inputs = read_input_files(files, namespace, skip_kind, source, progress)
        source = serving_volcano(source, inputs.manifests if inputs else ())
        scope = run.Scope(inputs.manifests if inputs else None, namespace, include_system, ignores)
        report = run.audit(
            source.snapshot,
            source.policy,
            scope,
            now=time.time(),
            kubectl=source.kubectl,
            progress=progress,
        )
    answer = as_json(report) if output == "json" else as_text(report)
    finish(answer, source, inputs, fine=not report.findings, warnings=report.warnings)
