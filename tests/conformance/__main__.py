"""The long run: `make conformance`."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.progress import track

from tests.conformance import coverage
from tests.conformance.devices.recording import record_devices
from tests.conformance.devices.replay import compare
from tests.conformance.recording import Fact, Recording, record, record_stateful
from tests.conformance.replay import disagreements

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    pods: Annotated[int, typer.Option(min=1, help="How many pods to ask about.")] = 10_000,
    seed: Annotated[int, typer.Option(help="Decides the clusters, pods and profiles.")] = 2,
    stateful: Annotated[
        bool, typer.Option("--stateful", help="Generate volumes, priorities and budgets.")
    ] = False,
    devices: Annotated[
        bool, typer.Option("--devices", help="Generate devices, and pods that claim them.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Keep the recording in this file.")
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Use a saved recording instead."),
    ] = None,
):
    """Compare Berth with the real kube-scheduler, and exit with status 1 if they differ."""
    started = time.monotonic()
    if stateful and devices:
        raise typer.BadParameter("it cannot be combined with --stateful", param_hint="--devices")
    recorder = record_devices if devices else record_stateful if stateful else record
    recording = _load(replay) if replay else _record(recorder, seed, pods, save)
    report = compare(recording) if _has_devices(recording) else None
    found = report.disagreements if report else list(disagreements(recording))
    for disagreement in found:
        print(disagreement, end="\n\n")
    _summarise(recording, report)
    print(f"\nDisagreements: {len(found)} (took {time.monotonic() - started:.0f} s)")
    raise typer.Exit(1 if found else 0)


def _load(path):
    try:
        return msgspec.json.decode(path.read_bytes(), type=Recording)
    except msgspec.DecodeError as error:
        raise typer.BadParameter(f"not a recording: {error}", param_hint="--replay") from error


def _record(recorder, seed, pods, path):
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"{path.parent} is not a directory", param_hint="--save")
    progress = partial(track, description="Asking kube-scheduler", console=Console(stderr=True))
    recording = recorder(seed, pods, progress)
    if path:
        path.write_bytes(msgspec.json.encode(recording))
    return recording


def _has_devices(recording):
    return any(isinstance(step, Fact) and step.kind == "DeviceClass" for step in recording.steps)


def _summarise(recording, report):
    verdicts = recording.verdicts
    changes = sum(isinstance(step, Fact) for step in recording.steps)
    scores = sum(len(by_plugin) for v in verdicts for by_plugin in v.scores.values())
    print(
        f"Seed {recording.seed}: {len(verdicts):,} pods, {changes:,} changes to the cluster,"
        f" {len(recording.configuration['profiles'])} profiles, {scores:,} scores"
    )
    tables = {
        "Pods by outcome": coverage.outcomes(verdicts),
        "Failures by reason": coverage.reasons([v for v in verdicts if not v.error]),
    }
    if report:
        tables[f"{report.flawed:,} pods met a flaw of kube-scheduler's"] = report.flaws
        tables["Pods whose allocations were checked, by what those have"] = report.allocations
    else:
        tables["Preemption"] = coverage.preemptions(recording)
        tables["Pods for which a scorer told nodes apart"] = coverage.discerning_scorers(verdicts)
    for heading, counts in tables.items():
        print(f"\n{heading}")
        for name, count in counts.most_common():
            print(f"{count:8,}  {name}")


if __name__ == "__main__":
    app()
