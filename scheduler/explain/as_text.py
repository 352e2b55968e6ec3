"""Explanations for a terminal. However large the cluster, one takes a screen or two."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

from scheduler.explain.explanation import Explanation
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.gangs import GangAnswer
from scheduler.explain.judgement import FINE, Judgement, NodeGroup, Scored
from scheduler.explain.pending import Cause
from scheduler.explain.reason import Reason, name_of
from scheduler.manifests.quotas import NO_CLAIM
from scheduler.model.pod import Pod
from scheduler.model.text import printable
from scheduler.model.words import counted, distinct, some_of, violation, wrapped
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking

_WIDTH = 100
# All arbitrary.
_MOST_GROUPS = 5
_MOST_TALLIES = 8
_MOST_CONTEXTS = 4
_MOST_VICTIMS = 10
_TOP_NODES = 3
_MOST_BRIEF_CAUSES = 15

Paragraph = Iterable[str]


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    """Yield the whole answer about one pod."""
    if explanation.makes_no_pod:
        return _separated([_no_pod(explanation), _fixes(explanation)])
    if explanation.fits_only_with_files:
        return iter(_brief(explanation))
    if gang := explanation.deciding_gang:
        return _separated(_as_a_member(explanation, gang))
    judgement, bound = explanation.judgement, explanation.question.bound_to
    # Where the pod has a way in, the nodes that refuse it need only a summary.
    stuck = not (judgement.feasible or judgement.plan or bound)
    return _separated(
        [
            _opening(explanation),
            _wrapped(explanation.standing),
            _scores(judgement),
            () if bound else _devices(judgement),
            () if bound else _victims(explanation),
            _for_every_node(judgement, but=judgement.error),
            _rejected_nodes(judgement, _MOST_GROUPS if stuck else 0),
            _context(judgement) if stuck else (),
            _fixes(explanation),
            (line for note in explanation.notes for line in _wrapped(note, "Note: ")),
        ]
    )


def several_lines(explanations: Sequence[Explanation]) -> Iterator[str]:
    """Yield a line for each pod that fits, and then the whole answer for each of the others."""
    explanations = _one_for_each_gang(explanations)
    fine = (line for each in explanations if each.verdict == "Fits" for line in _brief(each))
    others = [explanation_lines(each) for each in explanations if each.verdict != "Fits"]
    closing = ["berth simulate shows where all the pods would go."]
    return _separated([fine, *(chain(["-" * _WIDTH], lines) for lines in others), closing])


def overview_lines(
    causes: Sequence[Cause], namespace: str | None, elsewhere: int, notes: Iterable[str] = ()
) -> Iterator[str]:
    """Yield the Pending pods by cause. `elsewhere` counts those of other namespaces."""
    scope = f"namespace {namespace}" if namespace else "the cluster"
    pods = counted(sum(len(cause.pods) for cause in causes), "Pending pod")
    heading = [f"{pods} in {scope}, by cause." if causes else f"No pod is Pending in {scope}."]
    if elsewhere:
        heading.append(f"Other namespaces have {counted(elsewhere, 'Pending pod')}: use -A.")
    explained = [_cause(cause, cause.explanation) for cause in causes if cause.explanation]
    rest = _brief_causes([cause for cause in causes if not cause.explanation])
    closing = ["For all of a pod's blockers and fixes: berth explain NAMESPACE/POD"]
    noted = (line for note in notes for line in _wrapped(note, "Note: "))
    return _separated([heading, *explained, rest, noted, closing if causes else ()])


def _one_for_each_gang(explanations: Sequence[Explanation]) -> list[Explanation]:
    shown: dict[Hashable, Explanation] = {}
    for index, each in enumerate(explanations):
        gang = each.deciding_gang
        shown.setdefault(gang.decision.gang.key if gang else index, each)
    return list(shown.values())


def _as_a_member(explanation: Explanation, gang: GangAnswer) -> Iterator[Paragraph]:
    judgement, decision = explanation.judgement, gang.decision
    yield _gang_opening(explanation, gang)
    yield _wrapped(explanation.standing)
    if decision.victims:
        priority = f"the gang's priority of {decision.gang.priority}"
        heading = f"Victims, for {_grounds(explanation, decision.victims, priority)}:"
        yield [heading, *_victim_lines(explanation, decision.victims, with_nodes=True)]
    # Where domains are too few, the nodes would only repeat that.
    stuck = decision.stuck and not decision.too_few_domains
    if stuck:
        before = len(decision.nodes)
        beside = f"With {counted(before, 'member')} in place, " if before else "Even alone, "
        yield _wrapped(f"{beside}{judgement.pod.name} {_fit(judgement)}.")
    if stuck or judgement.error or not (gang.tally or judgement.feasible):
        yield _for_every_node(judgement)
        yield _rejected_nodes(judgement, _MOST_GROUPS)
        yield _context(judgement)
    yield _fixes(explanation)
    yield (line for note in explanation.notes for line in _wrapped(note, "Note: "))


def _gang_opening(explanation: Explanation, gang: GangAnswer) -> Paragraph:
    question, judgement, name = explanation.question, explanation.judgement, gang.decision.gang
    stays = _stays(explanation)
    if judgement.holds:
        yield from _wrapped(f"{question.title} {stays}:")
        yield from _items(hold.reason for hold in judgement.holds)
        if gang.tally:
            yield from _wrapped(f"Apart from that, in its {name} {gang.tally}.")
        else:
            yield f"By itself, it {_fit(judgement)}."
    elif gang.decision.starts:
        yield from _wrapped(f"{question.title} can start with its {name}.")
        yield from _wrapped(f"{gang.tally}, {gang.where}.", "  ")
        if judgement.awaited:
            yield from _wrapped(f"It is waiting for {judgement.awaited}.", "  ")
    else:
        yield from _wrapped(
            f"{question.title} {stays}, since its {name} starts whole or not at all."
        )
        yield from _wrapped(f"{gang.tally[0].upper()}{gang.tally[1:]}.", "  ")


def _brief(explanation: Explanation) -> Paragraph:
    gang = explanation.deciding_gang
    yield from _gang_opening(explanation, gang) if gang else _opening(explanation)
    yield from _wrapped(explanation.standing, "  ")
    for note in explanation.notes:
        yield from _wrapped(note, "  Note: ")


def _separated(paragraphs: Iterable[Paragraph]) -> Iterator[str]:
    """Yield the paragraphs that are not empty, with a blank line between them."""
    for index, lines in enumerate(filter(None, map(list, paragraphs))):
        yield from [""] * bool(index) + lines


def _opening(explanation: Explanation) -> Paragraph:
    question, judgement = explanation.question, explanation.judgement
    title, fit = question.title, _fit(judgement)
    stays = _stays(explanation)
    if explanation.fits_only_with_files:
        assert question.simulated
        nodes, victims = distinct(question.simulated.nodes), explanation.victims
        budgets = violation(name for names in explanation.violated.values() for name in names)
        cost = f", by preempting {distinct(map(str, victims))}{budgets}" if victims else ""
        yield from _wrapped(f"{title} {explanation.cause}: on {nodes}{cost}.")
    elif question.bound_to:
        yield from _wrapped(f"{title} is bound to {question.bound_to}.")
        if question.bound_to not in judgement.nodes.rows:
            yield "That node does not exist, so Kubernetes will delete the pod."
        elif judgement.pod.starting:
            yield "It has not started, which is up to its kubelet. kubectl describe shows why."
        yield f"Judged afresh, it {fit}."
    elif judgement.holds or judgement.error:
        yield from _wrapped(f"{title} {stays}:")
        yield from _items([*(hold.reason for hold in judgement.holds), judgement.error])
        if all(reason.rule != judgement.error for reason in judgement.reasons):
            yield f"Apart from that, it {fit}."
    elif explanation.verdict == "WaitingForQuota":
        yield from _wrapped(f"{title} {stays}: it waits for quota, and {fit}.")
    elif not explanation.fine:
        yield from _wrapped(f"{title} {stays}: it {fit}.")
    else:
        awaited = judgement.awaited or judgement.pod.spec.scheduler_name
        waits = f" It is waiting for {awaited}." if question.exists else ""
        yield from _wrapped(f"{title} {fit}.{waits if judgement.feasible else ''}")


def _stays(explanation: Explanation) -> str:
    if explanation.question.exists:
        return "is Pending"
    holds = (hold for hold in explanation.judgement.holds if NO_CLAIM not in hold.reason)
    refused = any(hold.verdict in ("OverQuota", "Refused") for hold in holds)
    return "would not be created" if refused else "would stay Pending"


def _fit(judgement: Judgement) -> str:
    nodes = len(judgement.nodes)
    if not nodes:
        return "has nowhere to go, since the cluster has no nodes"
    if judgement.plan:
        node_name, victims = judgement.plan
        return f"would fit {node_name} by preempting {counted(len(victims), 'pod')}"
    if nodes == 1:
        return f"{'fits' if judgement.feasible else 'does not fit'} the only node"
    share = {0: "none of the", nodes: "all"}.get(judgement.feasible, f"{judgement.feasible:,} of")
    return f"fits {share} {nodes:,} nodes"


def _scores(judgement: Judgement) -> Paragraph:
    ranking = judgement.ranking()
    if not ranking or judgement.error:
        return
    top = ranking[:_TOP_NODES]
    table = _score_table(top, [each.node_name for each in top])
    if len(table[0]) > _WIDTH:
        marks = [f"#{place}" for place in range(1, len(top) + 1)]
        legend = [f"{mark}: {each.node_name}" for mark, each in zip(marks, top, strict=True)]
        table = _score_table(top, marks) + legend
    yield from table
    if AcceleratorPacking.name in top[0].scores:
        yield "On nodes with accelerators, only stated preferences and packing are scored."
    if (tied := sum(each.total == top[0].total for each in ranking)) > 1:
        yield f"{tied:,} nodes tie for the best total, and one is chosen at random."


def _score_table(top: Sequence[Scored], headings: Sequence[str]) -> list[str]:
    rows = [
        ["Weighted scores", *headings],
        *([f"  {name}", *(str(each.scores[name]) for each in top)] for name in top[0].scores),
        ["  Total", *(str(each.total) for each in top)],
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def _devices(judgement: Judgement) -> Paragraph:
    names: dict[tuple[str, str], list[str]] = {}
    for each in judgement.devices:
        names.setdefault((each.asker, "/".join(each.result.device[:2])), []).append(each.device)
    if names:
        yield from _wrapped(f"On {judgement.devices[0].node_name} it would get these devices:")
        yield from _items(
            f"for {asker}: {some_of(devices, 8)} of {pool}"
            for (asker, pool), devices in names.items()
        )


def _no_pod(explanation: Explanation) -> Paragraph:
    ref = explanation.question.subject.owner.ref
    yield from _wrapped(f"{ref} would get no pod: it {explanation.cause}.")
    yield from _rejected_nodes(explanation.judgement, 0)


def _victims(explanation: Explanation) -> Paragraph:
    judgement = explanation.judgement
    if plan := judgement.plan:
        priority = f"its priority of {judgement.pod.spec.priority}"
        spread = any(victim.node_name != plan.node_name for victim in plan.victims)
        where = "" if spread else f" on {plan.node_name}"
        yield f"Victims{where}, for {_grounds(explanation, plan.victims, priority)}:"
        yield from _victim_lines(explanation, plan.victims, with_nodes=spread)


def _grounds(explanation: Explanation, victims: Sequence[Pod], priority: str) -> str:
    """Return what entitles a job to its victims: its guarantee, its `priority`, or both."""
    teams = (explanation.victim_teams.get(pod.uid) for pod in victims)
    reclaimed = {bool(team and team.reclaimed) for team in teams} or {False}
    guarantee = f"Queue {explanation.queue}'s guarantee"
    return " and ".join(guarantee if each else priority for each in sorted(reclaimed, reverse=True))


def _victim_lines(
    explanation: Explanation, victims: Sequence[Pod], *, with_nodes: bool
) -> Paragraph:
    """Yield the victims, first those whose eviction violates a disruption budget."""
    violated = explanation.violated
    for victim in sorted(victims, key=lambda pod: not violated.get(pod.uid))[:_MOST_VICTIMS]:
        node = f" on {victim.node_name}" if with_nodes else ""
        why = f"priority {victim.spec.priority}"
        if (team := explanation.victim_teams.get(victim.uid)) and team.reclaimed:
            why = f"a borrower of Queue {team.queue}"
        elif team:
            why += f", of {'its own Queue' if explanation.queue else f'Queue {team.queue}'}"
        yield f"  - {name_of(victim)}{node}, {why}{violation(violated.get(victim.uid, ()))}"
    if (more := len(victims) - _MOST_VICTIMS) > 0:
        yield f"  - and {more:,} more; -o json lists them all"


def _for_every_node(judgement: Judgement, but: str = "") -> Paragraph:
    if rules := [each.rule for each in judgement.on_every_node if each.rule != but]:
        yield "On every node:"
        yield from _items(rules)


def _rejected_nodes(judgement: Judgement, in_full: int) -> Paragraph:
    groups = judgement.node_groups()
    for group in groups[:in_full]:
        names = some_of(group.names, 3 if len(group.names[0]) < 25 else 1)
        heading = names if len(group.rows) == 1 else f"{len(group.rows):,} nodes ({names})"
        yield from _wrapped(
            f"{heading}{', the nearest miss' * (group is groups[0] and len(groups) > 1)}:"
        )
        yield from _items(reason.on(group.rows) for reason in group.reasons)
    if rest := groups[in_full:]:
        count = sum(len(group.rows) for group in rest)
        other = "other " if in_full or judgement.feasible else ""
        yield f"What rules out {counted(count, f'{other}node')}:"
        yield from _tallies(rest)


def _tallies(groups: Sequence[NodeGroup]) -> Paragraph:
    """Yield each reason once, with how many nodes it holds for."""
    rows: dict[Hashable, tuple[Reason, list[int]]] = {}
    for group in groups:
        for reason in group.reasons:
            rows.setdefault((reason.rule, reason.found), (reason, []))[1].extend(group.rows)
    tallies = sorted(rows.values(), key=lambda tally: -len(tally[1]))
    width = len(f"{len(tallies[0][1]):,}")
    for reason, blocked in tallies[:_MOST_TALLIES]:
        yield from _wrapped(reason.on(blocked), f"  {len(blocked):>{width},}  ")
    if (more := len(tallies) - _MOST_TALLIES) > 0:
        yield f"  and {counted(more, 'rarer blocker')}; -o json lists each node's"


def _context(judgement: Judgement) -> Paragraph:
    sentences = dict.fromkeys(each.context() for each in judgement.reasons if each.context)
    for sentence in list(filter(None, sentences))[:_MOST_CONTEXTS]:
        yield from _wrapped(sentence)
    if judgement.no_plan:
        yield from _wrapped(judgement.no_plan, "Preemption: ")


def _fixes(explanation: Explanation) -> Paragraph:
    if not explanation.fixes:
        yield from () if explanation.fine else ["No fix was found."]
        return
    yield "Fix:" if len(explanation.fixes) == 1 else "Fixes, smallest first:"
    for number, fix in enumerate(explanation.fixes, start=1):
        yield from _fix(fix, f"  {number}. " if len(explanation.fixes) > 1 else "  ")


def _fix(fix: Fix, lead: str) -> Paragraph:
    yield from _wrapped(f"{'Compromise: ' * fix.compromise}{fix.summary}", lead)
    # What is to be pasted is never wrapped.
    paste = [fix.command] if fix.command else (fix.snippet or "").rstrip("\n").split("\n")
    yield from (f"{' ' * len(lead)}  {line}" for line in paste if line)


def _cause(cause: Cause, explanation: Explanation) -> Paragraph:
    judgement = explanation.judgement
    yield from _wrapped(cause.words, f"{counted(len(cause.pods), 'pod')}: ")
    yield from _wrapped(some_of([str(pod) for pod in cause.pods], 2), "  ")
    if cause.verdict == "DoesNotFit" and not judgement.feasible:
        yield from _items(reason.rule for reason in judgement.on_every_node)
        for reason in judgement.on_nearest:
            row = judgement.nearest_row
            yield from _items([f"on {judgement.nodes.by_row[row].name}: {reason.on([row])}"])
    if cause.verdict not in FINE:
        yield from _wrapped(f"{explanation.standing} {explanation.unreclaimed}".strip(), "  ")
    if budgets := [name for names in explanation.violated.values() for name in names]:
        yield from _wrapped(f"{cause.pods[0]} preempts{violation(budgets)}.", "  Note: ")
    if judgement.unevaluated:
        yield from _wrapped(judgement.partial, "  Note: ")
    for fix in explanation.fixes[:1]:
        yield from _fix(fix, "  Fix: ")


def _brief_causes(causes: Sequence[Cause]) -> Paragraph:
    # There are few ways to be fine, and they must not be lost among the faults.
    faults = [cause for cause in causes if cause.verdict not in FINE]
    for cause in (*faults[:_MOST_BRIEF_CAUSES], *causes[len(faults) :]):
        such = f" ({'such as ' * (len(cause.pods) > 1)}{cause.pods[0]})"
        yield from _wrapped(cause.words + such, f"{counted(len(cause.pods), 'pod')}: ")
    if rest := faults[_MOST_BRIEF_CAUSES:]:
        pods = counted(sum(len(cause.pods) for cause in rest), "pod")
        yield f"and {pods} for {counted(len(rest), 'other reason')}; -o json lists them all"


def _items(texts: Iterable[str]) -> Paragraph:
    return (line for text in texts for line in _wrapped(text, "  - "))


def _wrapped(text: str, lead: str = "") -> list[str]:
    return wrapped(printable(text), lead, " " * len(lead))
