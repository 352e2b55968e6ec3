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
from scheduler.manifests.operators.resource import Surroundings
from scheduler.manifests.volcano_controller import as_a_gang
from scheduler.manifests.workloads import makes_pods
from scheduler.model.errors import UserError
from scheduler.model.field_path import quoted
from scheduler.model.suggest import did_you_mean
from scheduler.model.text import printable
from scheduler.model.words import distinct, some_of, wrapped
from scheduler.snapshot.installed import DEFAULT_SCHEDULER
from scheduler.snapshot.objects import Json, Manifest, Ref
from scheduler.snapshot.plugin_objects import add_objects, undecodable
from scheduler.snapshot.view import Progress

#: Arbitrary. It keeps the text for a large chart short.
_MOST_ENTRIES = 8


class InputFiles(NamedTuple):
    """The objects in the files of `-f`, with each workload as it would be once applied."""

    manifests: list[Manifest]
    remarks: Remarks
    #: The words of `--skip-kind`.
    skipped_kinds: tuple[str, ...]

    def accepts(self, resource: ResourceRef) -> bool:
        """Return whether the command may pass although this resource was not judged."""
        return not self.remarks.not_judged[resource] or any(map(resource.is_of, self.skipped_kinds))

    @property
    def may_pass(self) -> bool:
        """Whether every custom resource is accepted, or was judged and has no deadlock."""
        remarks = self.remarks
        stuck = any(remarks.deadlocks[each] for each in remarks.judged_as)
        return not stuck and all(map(self.accepts, remarks.not_judged))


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
    by_default = source.policy.profile_for(DEFAULT_SCHEDULER).gangs
    around = Surroundings(snapshot, source.others, lambda n: by_default or n != DEFAULT_SCHEDULER)
    written = read_manifests(files, home, progress, remarks, kinds, around)
    manifests = [as_applied(each, snapshot, remarks.warnings) for each in written]
    manifests = [as_a_gang(each, snapshot, remarks.warnings) for each in manifests]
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
    raise Exit(0 if fine and (not inputs or inputs.may_pass) else 1)


def _as_json(inputs: InputFiles) -> Json:
    remarks = inputs.remarks
    return {
        "notJudged": [
            resource.as_json()
            | {"makesPods": with_pods, "accepted": inputs.accepts(resource)}
            | ({"reason": remarks.reasons[resource]} if resource in remarks.reasons else {})
            for resource, with_pods in remarks.not_judged.items()
        ],
        "judgedAs": [
            resource.as_json()
            | {
                "objects": [ref._asdict() for ref in refs if makes_pods(ref)],
                "podGroups": [ref._asdict() for ref in refs if not makes_pods(ref)],
                "assumed": remarks.assumed[resource],
                "deadlock": remarks.deadlocks[resource] or None,
            }
            for resource, refs in remarks.judged_as.items()
        ],
    }


def _as_text(inputs: InputFiles) -> Iterator[str]:
    remarks, not_judged = inputs.remarks, inputs.remarks.not_judged
    yield from _shortened([_judged_as(each, remarks) for each in remarks.judged_as])
    stuck = [each for each in remarks.judged_as if remarks.deadlocks[each]]
    yield from _shortened([wrapped(f"{r} will not start: {remarks.deadlocks[r]}.") for r in stuck])
    harmless = [each for each in not_judged if not not_judged[each]]
    skipped = [each for each in not_judged if not_judged[each] and inputs.accepts(each)]
    failing = [each for each in not_judged if not inputs.accepts(each)]
    yield from _listed("Not judged, and taken to make no pods:", harmless)
    yield from _listed("Not judged, as --skip-kind says:", skipped)
    yield from _listed("Not judged, though they look as if they make pods:", failing)
    # The first resource with each reason stands for the others.
    firsts = {remarks.reasons[each]: each for each in reversed(failing) if each in remarks.reasons}
    yield from _shortened([wrapped(f"{firsts[why]}: {why}.") for why in reversed(firsts)])
    if failing:
        # A bare kind, such as Cluster or Service, may be that of other groups too.
        kinds = ",".join(dict.fromkeys(each.full_kind for each in failing))
        yield f"So this is no pass. To accept that: --skip-kind {shlex.quote(kinds)}"


def _judged_as(resource: ResourceRef, remarks: Remarks) -> list[str]:
    """Return the lines on the workloads that stand for a resource, and on what was assumed."""
    names = [f"{ref.kind} {ref.name}" for ref in remarks.judged_as[resource] if makes_pods(ref)]
    first = (
        f"{resource} is judged as {some_of(names)}." if names else f"{resource} asks for no pod."
    )
    return [
        first,
        *(line for each in remarks.assumed[resource] for line in wrapped(each, "  ", "  ")),
    ]


def _listed(heading: str, resources: Sequence[ResourceRef]) -> Iterator[str]:
    """Yield the heading and a line for each kind, if there are any resources."""
    names: dict[str, list[str]] = {}
    for each in resources:
        names.setdefault(each.full_kind, []).append(each.name)
    if names:
        yield heading
        yield from _shortened([[f"  {kind}: {some_of(some)}"] for kind, some in names.items()])


def _shortened(entries: Sequence[Sequence[str]]) -> Iterator[str]:
    yield from chain.from_iterable(entries[:_MOST_ENTRIES])
    if (hidden := len(entries) - _MOST_ENTRIES) > 0:
        yield f"  ... and {hidden:,} more, which -o json lists"
