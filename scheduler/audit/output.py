"""A report as text and as JSON."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from scheduler.audit.findings import Finding
from scheduler.audit.inventory import TaintEntry
from scheduler.audit.run import Report, WorkloadRow
from scheduler.audit.wording import some
from scheduler.diagnosis.taints import spell_taint
from scheduler.model.taints import marks_a_condition
from scheduler.model.words import counted, wrapped
from scheduler.snapshot.objects import Json, Ref

# Arbitrary. They keep the text for a large cluster to a few screens.
_TAINTS_SHOWN = 12
_WORKLOADS_SHOWN = 40
_FINDINGS_SHOWN = 40
_FINDINGS_SHOWN_PER_ID = 3


def as_json(report: Report) -> Json:
    """Return the report as `-o json` prints it."""
    return {
        "taints": [
            {
                "key": taint.key,
                "value": taint.value,
                "effect": taint.effect,
                "nodes": nodes,
                "toleratedBy": [ref._asdict() for ref in tolerated_by],
                "owner": note.owner,
                "reason": note.reason,
                "expires": note.expires,
            }
            for taint, note, nodes, tolerated_by in report.taints
        ],
        "findings": [
            {"id": f.id.value, **f.about._asdict(), "message": f.message, "advice": f.advice}
            for f in report.findings
        ],
        "workloads": [
            {
                **ref._asdict(),
                "findings": [each.value for each in findings],
                "partial": any(note.partial for note in notes),
                "notes": [f"It {note.text}" for note in notes],
            }
            for ref, findings, notes in report.workloads
        ],
        "silenced": report.silenced,
    }


def as_text(report: Report) -> Iterator[str]:
    """Yield the lines of the report, cut to a few screens."""
    if report.taints:
        yield "Taints"
        for entry in report.taints[:_TAINTS_SHOWN]:
            yield from _entry(entry)
        yield from _rest(len(report.taints) - _TAINTS_SHOWN)
        yield ""
    if report.of_files and report.workloads:
        yield "Workloads"
        # What is cut off is then what has least to say.
        rows = sorted(report.workloads, key=lambda row: not (row.findings or row.notes))
        for row in rows[:_WORKLOADS_SHOWN]:
            yield from _row(row)
        yield from _rest(len(rows) - _WORKLOADS_SHOWN)
        yield ""
    groups = [list(group) for _, group in groupby(report.findings, lambda finding: finding.id)]
    for group in groups:
        share = max(_FINDINGS_SHOWN_PER_ID, _FINDINGS_SHOWN // len(groups))
        most = share if len(report.findings) > _FINDINGS_SHOWN else len(group)
        yield f"{group[0].id} ({len(group):,})"
        yield from _findings(group[:most])
        yield from _rest(len(group) - most)
        yield ""
    yield from _summary(report)


def _entry(entry: TaintEntry) -> Iterator[str]:
    taint, note, nodes, tolerated_by = entry
    yield f"  {spell_taint(taint)}"
    rows = {
        "nodes": some(nodes),
        "owner": note.owner,
        "reason": note.reason,
        "expires": note.expires,
    }
    # Every pod tolerates a node's conditions for a while, so a list would say nothing.
    if not marks_a_condition(taint):
        rows["tolerated by"] = some([_short(ref) for ref in tolerated_by]) or "no audited workload"
    for title, value in rows.items():
        if value:
            yield from wrapped(value, f"    {title:<14}", " " * 18)


def _row(row: WorkloadRow) -> Iterator[str]:
    verdict = ", ".join(row.findings) or "no findings"
    notes = "".join(f". It {note.text.removesuffix('.')}" for note in row.notes)
    yield from wrapped(f"{row.ref}: {verdict}{notes}", "  ", "      ")


def _findings(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield findings, with shared advice once. That is not wrapped, so that it can be pasted."""
    for advice, alike in groupby(findings, lambda finding: finding.advice):
        for finding in alike:
            yield from wrapped(f"{finding.about} {finding.message}", "  ", "      ")
        yield f"    Fix: {advice}"


def _summary(report: Report) -> Iterator[str]:
    found = counted(len(report.findings), "finding") if report.findings else "No findings"
    silenced = f", {report.silenced:,} silenced" if report.silenced else ""
    partial = sum(any(note.partial for note in row.notes) for row in report.workloads)
    in_part = f", {partial:,} audited only in part" if partial else ""
    yield f"{found} in {counted(report.audited, 'workload')}{in_part}{silenced}."
    if skipped := report.in_system_namespaces:
        yield f"Skipped {counted(skipped, 'workload')} in system namespaces: see --include-system."
    if report.findings:
        yield "To accept one: --ignore ID[=OBJECT], or the annotation berth/audit-ignore: ID."


def _rest(hidden: int) -> Iterator[str]:
    if hidden > 0:
        yield f"  ... and {hidden:,} more, which -o json lists"


def _short(ref: Ref) -> str:
    return f"{ref.namespace}/{ref.name}"
