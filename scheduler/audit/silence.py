"""Findings that someone has accepted, by a flag or by an annotation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scheduler.audit.findings import IGNORE, Finding, Id
from scheduler.audit.workloads import WorkloadInfo
from scheduler.model.errors import UserError
from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Ref, Snapshot
from scheduler.snapshot.values import annotation

_IDS = [each.value for each in Id]


class Ignore(NamedTuple):
    """One entry of `--ignore`."""

    id: Id
    #: As `[KIND/][NAMESPACE/]NAME`, in lower case. Empty for every object.
    target: str = ""

    def covers(self, finding: Finding) -> bool:
        """Return whether it names the finding."""
        kind, namespace, name = finding.about
        spellings = "", name, f"{kind}/{name}", f"{namespace}/{name}", f"{kind}/{namespace}/{name}"
        return finding.id == self.id and self.target in map(str.lower, spellings)


def parse_ignores(flags: Iterable[str]) -> list[Ignore]:
    """Return the entries of `--ignore`. Each flag lists `ID` or `ID=OBJECT`, with commas."""
    ignores = []
    for word in (part.strip() for flag in flags for part in flag.split(",")):
        name, equals, target = word.partition("=")
        if name not in _IDS:
            raise UserError(f"--ignore: {_unknown(name)}")
        if equals and not target:
            raise UserError(f"--ignore: {word} names no object after the =")
        # The output has a space after the kind, and may be pasted.
        ignores.append(Ignore(Id(name), "/".join(target.lower().split())))
    return ignores


class Silencer:
    """Tells which findings are accepted, by `--ignore` or by `berth/audit-ignore`."""

    def __init__(
        self, snapshot: Snapshot, workloads: Sequence[WorkloadInfo], ignores: Sequence[Ignore]
    ) -> None:
        self._snapshot = snapshot
        self._ignores = ignores
        self._written = {workload.ref: _listed(workload.ignores) for workload in workloads}

    def covers(self, finding: Finding) -> bool:
        """Return whether a flag, or its object, namespace or nodes, accept the finding."""
        if any(ignore.covers(finding) for ignore in self._ignores):
            return True
        if finding.nodes:
            return all(finding.id in self._on(Ref("Node", "", name)) for name in finding.nodes)
        namespace = Ref("Namespace", "", finding.about.namespace)
        return finding.id in self._on(finding.about) or finding.id in self._on(namespace)

    def mistakes(self, objects: Iterable[Ref]) -> Iterator[Finding]:
        """Find misspelt ids in the objects' annotations, which would silence nothing."""
        for ref in objects:
            for word in dict.fromkeys(self._on(ref)):
                if word not in _IDS:
                    message = f"has a mistake in {IGNORE}: {_unknown(word)}"
                    yield Finding(Id.BAD_ANNOTATION, ref, message, "Correct the annotation.")

    def _on(self, ref: Ref) -> list[str]:
        if ref not in self._written:
            self._written[ref] = _listed(annotation(self._snapshot.get(ref), IGNORE))
        return self._written[ref]


def _unknown(word: str) -> str:
    guess = did_you_mean(word, _IDS) or f" The ids are {', '.join(_IDS)}."
    return f'no finding has the id "{word}".{guess}'


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()
