"""How `explain`, `simulate` and `audit` read `-f`, and end: the answer, its notes and its status.

Status 0 means that everything given was judged and passed, so a custom resource that was not
judged and looks as if it makes pods is no pass, unless `--skip-kind` names its kind.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, NoReturn

from typer import Exit

from scheduler.cli import terminal
from scheduler.cli.sources import OpenedCluster
from scheduler.manifests.custom import Remarks, ResourceRef
from scheduler.manifests.files import read_manifests
from scheduler.manifests.merging import as_applied
from scheduler.model.errors import UserError
from scheduler.model.field_path import quoted
from scheduler.model.suggest import did_you_mean
from scheduler.model.text import printable
from scheduler.model.words import distinct, some_of
from scheduler.snapshot.objects import Json, Manifest, Ref
from scheduler.snapshot.plugin_objects import add_objects, undecodable
from scheduler.snapshot.view import Progress

#: Arbitrary. It keeps the text for a large chart short.
_MOST_LINES = 8


class InputFiles(NamedTuple):
    """The objects in the files of `-f`, with each workload as it would be once applied."""

    manifests: list[Manifest]
    remarks: Remarks
    #: The words of `--skip-kind`.
    skipped_kinds: tuple[str, ...]

    def accepts(self, resource: ResourceRef) -> bool:
        """Return whether the command may pass although this resource was not judged."""
        return not self.remarks.not_judged[resource] or any(map(resource.is_of, self.skipped_kinds))


def read_input_files(
    files: Sequence[Path] | None,
    namespace: str | None,
    skip_kind: Sequence[str] | None,
    source: OpenedCluster,
    progress: Progress,
) -> InputFiles | None:
    """Read the files of `-f`, as `-n` and `--skip-kind` say. Return None without `-f`."""
    if not files:
        return None
    words = (word.strip() for flag in skip_kind or () for word in flag.split(","))
    kinds, remarks = tuple(dict.fromkeys(filter(None, words))), Remarks()
    if skip_kind and not kinds:
        raise UserError("--skip-kind has an empty value")
    home, snapshot = namespace or source.namespace, source.snapshot
    written = read_manifests(files, home, progress, remarks, kinds, snapshot)
    manifests = [as_applied(each, snapshot, remarks.warnings) for each in written]
    watched = source.policy.configuration.third_party_kinds
    for document in add_objects(snapshot, remarks.others, watched, home):
        remarks.not_judged.pop(ResourceRef.of(document), None)
    for problem in undecodable(snapshot, watched):
        if problem not in source.warnings:  # So the files have brought it.
            raise UserError(printable(problem))
    for kind in kinds:
        if not any(resource.is_of(kind) for resource in remarks.not_judged):
            meant = did_you_mean(kind[:80], {resource.kind for resource in remarks.not_judged})
            remarks.warnings.append(
                f"--skip-kind {quoted(kind)} names no custom resource in the files.{meant}"
            )
    used = {each.namespace for each in manifests if each.namespace}
    if namespace and used and namespace not in used:
        remarks.warnings.append(
            f"-n {namespace} applies to no object, since each names its own: {distinct(used)}."
        )
    # Every real cluster has kube-public. Helm and Argo CD can create a namespace that is missing.
    known = {m.name for m in (*snapshot.of_kind("Namespace"), *manifests) if m.kind == "Namespace"}
    if snapshot.get(Ref("Namespace", "", "kube-public")) and (missing := used - known):
        remarks.warnings.append(f"The namespace {distinct(missing)} has to be created first.")
    return InputFiles(manifests, remarks, kinds)


def finish(
    answer: Json | Iterable[str],
    source: OpenedCluster,
    inputs: InputFiles | None,
    *,
    fine: bool,
    warnings: Iterable[str] = (),
) -> NoReturn:
    """Print the answer, as JSON or lines of text, and its warnings. Then exit with its status."""
    warnings = [*source.warnings, *(inputs.remarks.warnings if inputs else ()), *warnings]
    terminal.print_note(f"Configuration: {source.policy.origin}")
    terminal.print_warnings(warnings)
    if isinstance(answer, dict):
        terminal.print_json(answer | (_as_json(inputs) if inputs else {}) | {"warnings": warnings})
    else:
        notes = list(_as_text(inputs)) if inputs else []
        terminal.print_lines(chain(answer, ["", *notes] if notes else ()))
    complete = not inputs or all(map(inputs.accepts, inputs.remarks.not_judged))
    raise Exit(0 if fine and complete else 1)


def _as_json(inputs: InputFiles) -> Json:
    def named(resource: ResourceRef) -> Json:
        version, kind, namespace, name = resource
        return {"apiVersion": version, "kind": kind, "namespace": namespace or None, "name": name}

    return {
        "notJudged": [
            named(resource) | {"makesPods": makes_pods, "accepted": inputs.accepts(resource)}
            for resource, makes_pods in inputs.remarks.not_judged.items()
        ],
        "judgedAs": [
            named(resource) | {"objects": [ref._asdict() for ref in refs]}
            for resource, refs in inputs.remarks.judged_as.items()
        ],
    }


def _as_text(inputs: InputFiles) -> Iterator[str]:
    judged = [
        f"{resource} is judged as {some_of([f'{ref.kind} {ref.name}' for ref in refs])}."
        if refs
        else f"{resource} asks for no pod."
        for resource, refs in inputs.remarks.judged_as.items()
    ]
    yield from _shortened(judged)
    not_judged = inputs.remarks.not_judged
    harmless = [each for each, makes_pods in not_judged.items() if not makes_pods]
    skipped = [each for each in not_judged if not_judged[each] and inputs.accepts(each)]
    failing = [each for each in not_judged if not inputs.accepts(each)]
    yield from _listed("Not judged, and taken to make no pods:", harmless)
    yield from _listed("Not judged, as --skip-kind says:", skipped)
    yield from _listed("Not judged, though they look as if they make pods:", failing)
    if failing:
        # A bare kind, such as Cluster or Service, may be that of other groups too.
        kinds = ",".join(dict.fromkeys(each.full_kind for each in failing))
        yield f"So this is no pass. To accept that: --skip-kind {shlex.quote(kinds)}"


def _listed(heading: str, resources: Sequence[ResourceRef]) -> Iterator[str]:
    """Yield the heading and a line for each kind, if there are any resources."""
    names: dict[str, list[str]] = {}
    for each in resources:
        names.setdefault(each.full_kind, []).append(each.name)
    if names:
        yield heading
        yield from _shortened([f"  {kind}: {some_of(some)}" for kind, some in names.items()])


def _shortened(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_LINES]
    if (hidden := len(lines) - _MOST_LINES) > 0:
        yield f"  ... and {hidden:,} more, which -o json lists"
