"""`berth sandbox`."""

import contextlib
import shlex
import signal
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from scheduler.cli.terminal import print_note


def sandbox(
    keep: Annotated[
        bool, Option("--keep", help="Stay up until Ctrl-C, for use with kubectl.")
    ] = False,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A KubeSchedulerConfiguration for Berth.")
    ] = None,
) -> None:
    """Schedule the examples on a real local control plane with simulated nodes."""
    # Set for SIGINT too: a shell starts a background job with that signal ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)

    from scheduler.sandbox.processes import ProcessError

    try:
        _run(keep, config)
    except ProcessError as error:
        print_note(*(f"  | {line}" for line in error.log_tail))
        raise


def _run(keep: bool, config: Path | None) -> None:
    from rich.console import Console

    from scheduler.config.load import DEFAULT_NAME, load_configuration
    from scheduler.sandbox import binaries, demo, display, teams
    from scheduler.sandbox.control_plane import ControlPlane

    names = [profile.scheduler_name for profile in load_configuration(config).profiles]
    console = Console(markup=False, highlight=False, emoji=False)
    tools = binaries.kubectl().parent if keep else None
    plane = ControlPlane(controllers=True)
    console.print(f"Starting etcd and Kubernetes {plane.version} on loopback", style="dim")
    with plane:
        for node in demo.nodes():
            plane.client.create(node)
        demo.install_queues(plane)
        console.print("Starting Berth", style="dim")
        berth, url = demo.start_berth(plane, config)
        if DEFAULT_NAME in names:  # The examples ask for that scheduler.
            console.print(f"Applying {demo.examples_directory()}", style="dim", soft_wrap=True)
            demo.apply_examples(plane, berth)
        console.print(display.placements(*map(plane.client.list, ("Node", "Pod", "ResourceClaim"))))
        if DEFAULT_NAME in names:
            console.print(
                f"Applying {demo.examples_directory()}/teams", style="dim", soft_wrap=True
            )
            for number, sentence in enumerate(teams.play(plane, berth), 1):
                console.print(f"{number}. {sentence}")
            console.print("\n$ berth top", style="bold")
            _show_top(plane.kubeconfig, config)
            console.print()
        if not keep:
            console.print("To try it with kubectl: berth sandbox --keep", style="dim")
            return

        with contextlib.suppress(KeyboardInterrupt):
            console.print(
                "In another terminal:\n"
                f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
                f'  export PATH={shlex.quote(str(tools))}:"$PATH"\n'
                "  kubectl get pods -o wide\n"
                "  kubectl get queues\n\n"
                f"Berth's metrics: {url}/metrics\n"
                f"Berth's log:     {berth.log}\n"
                "Ctrl-C stops the sandbox and removes its files.",
                soft_wrap=True,
            )
            while True:
                plane.check()
                berth.check()
                time.sleep(0.5)


def _show_top(kubeconfig: Path, config: Path | None) -> None:
    from scheduler.cli.sources import open_cluster
    from scheduler.cli.top_display import show
    from scheduler.top.overview import overview_of

    source = open_cluster(None, kubeconfig, None, config)
    show(overview_of(source.snapshot, source.policy), time.time(), whole=True)
