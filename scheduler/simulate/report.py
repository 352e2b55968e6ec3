"""An outcome as text that fits a screen or two, however large the cluster."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from scheduler.model.amounts import spell_amount
from scheduler.model.groups import gang_name
from scheduler.model.node import ZONE
from scheduler.model.resources import CPU, MEMORY
from scheduler.model.words import counted, wrapped
from scheduler.simulate.outcome import EvictedPod, PodResult, ResourceUsage, SimulationResult
from scheduler.snapshot.objects import Ref

_T = TypeVar("_T")
#: The most rows of a table, entries of a list of reasons, and lines of a sentence.
_ROWS, _REASONS, _LINES = 10, 5, 5


def report(outcome: SimulationResult) -> Iterator[str]:
    """Yield the lines of `berth simulate`'s answer."""
    yield _headline(outcome)
    tables = _queues, _queue_changes, _workloads, _gangs, _nodes, _zones, _use, _evictions
    for section in (*tables, _violations, _refusals, _over_quota, _reasons, _without_pods, _notes):
        if lines := list(section(outcome)):
            yield ""
            yield from lines


def _headline(outcome: SimulationResult) -> str:
    total, placed = len(outcome.placements), len(_placed(outcome))
    parts = [f"{placed:,} of {counted(total, 'pod')} placed" if total else "No pod to place"]
    refused = sum(each.over_quota for each in outcome.placements)
    past_limit = sum(each.past_limit for each in outcome.placements)
    counts = {
        "Pending": total - placed - refused - past_limit,
        "waiting for a Queue's limit": past_limit,
        "over quota": refused + len(outcome.over_quota),
        "evicted": len(outcome.evictions),
        "by reclaim": sum(each.cause == "reclaim" for each in outcome.evictions),
        "in violation of a budget": sum(bool(e.violated_budgets) for e in outcome.evictions),
        "lost for good": sum(each.is_a_loss for each in outcome.evictions),
        "left on lost nodes": len(outcome.stranded),
        "blocking the drain": len(outcome.refusals),
    }
    return ", ".join(parts + [f"{n:,} {what}" for what, n in counts.items() if n]) + "."


def _queues(outcome: SimulationResult) -> Iterator[str]:
    rows = [
        [queue.name, f"{each.resource}{each.where}", *each.spelt()]
        for queue in outcome.queues
        for each in queue.figures
    ]
    return _table(["QUEUE", "RESOURCE", "USED", "GUARANTEED", "LIMIT"], rows, "figure")


def _queue_changes(outcome: SimulationResult) -> Iterator[str]:
    """Yield what the files' Queues do to running jobs, and whether anybody is evicted for it."""
    entries = [(f"Queue {q.name}", said) for q in outcome.queues if (said := list(q.sentences()))]
    yield from _entries("Once applied:", entries)
    if outcome.queues and not outcome.evictions:
        yield from [""] * bool(entries)
        yield "Nobody is evicted now. Borrowers go only when another Queue's job claims the room."


def _workloads(outcome: SimulationResult) -> Iterator[str]:
    """Yield a row for each workload of `-f` and a few others, those with problems first."""
    given = {each.ref for each in outcome.workloads}
    nodes: dict[str, list[str]] = {}
    for each in outcome.placements:
        own = Ref("Pod", each.pod.namespace, each.pod.name)
        name = _shown_owner(own if own in given else each.owner)
        nodes.setdefault(name, []).append(each.pod.node_name)

    def row(name: str, placed: int, wanted: int) -> list[str]:
        return [name, f"{placed:,}/{wanted:,}", _commonest(list(filter(None, nodes.pop(name, ()))))]

    rows = [(w.fine, row(str(w.ref), w.placed, w.wanted)) for w in outcome.workloads]
    others = sorted(nodes.items(), key=lambda each: all(each[1]))
    rows += [(all(on), row(name, sum(map(bool, on)), len(on))) for name, on in others[:_ROWS]]
    ordered = [cells for _, cells in sorted(rows, key=lambda each: each[0])]
    yield from _table(["WORKLOAD", "PLACED", "ON"], ordered, "workload", most=len(ordered))
    yield from _more(len(others) - _ROWS, "workload")


def _gangs(outcome: SimulationResult) -> Iterator[str]:
    """Yield a row for each gang that has a domain or falls short of one, the waiting ones first."""
    rows = [
        [
            f"{gang.key.namespace}/{gang_name(gang.key)}",
            f"{len(gang.nodes):,}/{len(gang.nodes) + gang.pending:,}",
            domain,
        ]
        for gang in sorted(outcome.gangs, key=lambda gang: not gang.pending)
        if (domain := gang.nearest or gang.place)
    ]
    return _table(["GANG", "PLACED", "DOMAIN"], rows, "gang")


def _without_pods(outcome: SimulationResult) -> Iterator[str]:
    idle = (each for each in outcome.workloads if each.message and (each.fine or not each.wanted))
    entries = [(str(each.ref), [each.message]) for each in idle]
    return _entries("No new pod:", entries, most=len(entries))


def _nodes(outcome: SimulationResult) -> Iterator[str]:
    counts = Counter(each.pod.node_name for each in _placed(outcome))
    names = sorted(outcome.node_usage, key=lambda name: (-counts[name], name))
    resources = _resources(outcome)[:3]
    zoned = any(ZONE in outcome.nodes[name].labels for name in names)
    rows = [
        [
            name,
            *[_zone(outcome, name)] * zoned,
            f"{counts[name]:,}",
            *(_fraction(resource, outcome.node_usage[name]) for resource in resources),
        ]
        for name in names
    ]
    titles = [_title(resource) for resource in resources]
    return _table(["NODE", *["ZONE"] * zoned, "PLACED", *titles], rows, "node")


def _zones(outcome: SimulationResult) -> Iterator[str]:
    counts = Counter(_zone(outcome, each.pod.node_name) for each in _placed(outcome))
    nodes = Counter(_zone(outcome, name) for name in outcome.nodes)
    used = Counter(_zone(outcome, name) for name in outcome.node_usage)
    rows = [
        [zone, f"{counts[zone]:,}", f"{used[zone]:,} of {nodes[zone]:,}"]
        for zone in sorted(nodes, key=lambda zone: (not counts[zone], zone))
    ]
    return _table(["ZONE", "PLACED", "ON NODES"], rows if counts and len(rows) > 1 else [], "zone")


def _use(outcome: SimulationResult) -> Iterator[str]:
    rows = [
        [name, *(_fraction(name, when, percent=True) for when in (outcome.before, outcome.after))]
        for name in _resources(outcome)
    ]
    return _table(["REQUESTED", "BEFORE", "AFTER"], rows, "resource")


def _evictions(outcome: SimulationResult) -> Iterator[str]:
    now = {(each.pod.namespace, each.pod.name): each.pod.node_name for each in outcome.placements}
    groups = _grouped(outcome.evictions, lambda each: (_shown_owner(each.owner), _cause(each)))
    rows = []
    for group in groups:
        first = group[0]
        destinations = [now.get((e.pod.namespace, e.pod.name)) for e in group if e.replaced]
        results = [_where([home for home in destinations if home])]
        problems = {
            "Pending": destinations.count(""),
            "lost": sum(each.is_a_loss for each in group),
        }
        results += [
            f"{n:,} {what}" if len(group) > 1 else what for what, n in problems.items() if n
        ]
        who = (
            str(first.pod) if len(group) == 1 else f"{len(group):,} of {_shown_owner(first.owner)}"
        )
        origin = _where([each.pod.node_name for each in group])
        result = ", ".join(result for result in results if result != "-")
        result = result or ("gives way to -f" if destinations else "not replaced")
        rows.append((not any(problems.values()), first.after, [who, origin, _cause(first), result]))
    ordered = [row for *_, row in sorted(rows, key=lambda row: row[:2])]
    return _table(["EVICTED", "FROM", "BY", "GOES TO"], ordered, "workload")


def _cause(eviction: EvictedPod) -> str:
    if eviction.preemptor and eviction.queues:
        wait = f", after {eviction.after:,} s" if eviction.after else ""
        return f"reclaim for Queue {eviction.queues[1]}{wait}"
    if eviction.preemptor:
        return f"{eviction.preemptor.kind} {eviction.preemptor.name}"
    when = f"after {eviction.after:,} s" if eviction.after else "at once"
    causes = {"taint": f"taint, {when}", "nodeLost": f"node loss, {when}"}
    return (causes | {"partlyBound": "its gang is not whole"}).get(eviction.cause, "drain")


def _violations(outcome: SimulationResult) -> Iterator[str]:
    victims: dict[str, list[str]] = {}
    for each in outcome.evictions:
        for name in each.violated_budgets:
            victims.setdefault(f"{each.pod.namespace}/{name}", []).append(each.pod.name)
    entries = [
        (
            f"PodDisruptionBudget {budget}",
            [f"It does not allow the eviction of {_commonest(names)}."],
        )
        for budget, names in victims.items()
    ]
    return _entries("Violated:", entries, most=len(entries))


def _over_quota(outcome: SimulationResult) -> Iterator[str]:
    refused = _grouped((p for p in outcome.placements if p.over_quota), lambda p: p.message)
    entries = [(str(ref), [f"Not created: {why}."]) for ref, why in outcome.over_quota]
    return _entries("Over quota:", entries + [(_name_pods(g), [g[0].message]) for g in refused])


def _refusals(outcome: SimulationResult) -> Iterator[str]:
    entries = [
        (
            f"{_commonest([each.pod.name for each in group])} on "
            + _commonest([each.pod.node_name for each in group]),
            [f"{group[0].message}."],
        )
        for group in _grouped(outcome.refusals, lambda each: each.message)
    ]
    return _entries("The drain would not finish:", entries)


def _reasons(outcome: SimulationResult) -> Iterator[str]:
    def entries(placements: Iterable[PodResult]) -> list[tuple[str, list[str]]]:
        groups = _grouped(placements, lambda each: (each.message, each.hint))
        groups.sort(key=lambda group: group[0].message.startswith("Not created"))
        return [(_name_pods(group), [group[0].message, group[0].hint]) for group in groups]

    pending = entries(
        each for each in outcome.placements if not (each.pod.node_name or each.over_quota)
    )
    troubled = entries(each for each in _placed(outcome) if each.message)
    yield from _entries("Pending:", pending)
    yield from [""] * bool(pending and troubled)
    yield from _entries("Placed, but:", troubled)


def _name_pods(group: Sequence[PodResult]) -> str:
    if len(group) == 1:
        return str(group[0].pod)
    owners = {_shown_owner(each.owner) for each in group}
    return f"{len(group):,} pods: {_commonest(owners, 70)}"


def _notes(outcome: SimulationResult) -> Iterator[str]:
    for note in outcome.notes[:_REASONS]:
        yield from wrapped(note, most=_LINES)
    yield from _more(len(outcome.notes) - _REASONS, "note")


def _entries(
    title: str, entries: Sequence[tuple[str, list[str]]], most: int = _REASONS
) -> Iterator[str]:
    yield from [title] * bool(entries)
    for who, sentences in entries[:most]:
        yield f"  {who}"
        for sentence in sentences:
            yield from wrapped(sentence, "    ", "    ", most=_LINES)
    yield from _more(len(entries) - most, "reason")


def _table(
    titles: list[str], rows: Sequence[list[str]], noun: str, most: int = _ROWS
) -> Iterator[str]:
    if not rows:
        return
    shown = [titles, *rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield from _more(len(rows) - most, noun)


def _more(number: int, noun: str) -> Iterator[str]:
    if number > 0:
        yield f"... and {counted(number, f'more {noun}')}; see -o json"


def _where(nodes: Collection[str]) -> str:
    distinct = set(nodes)
    return (
        _commonest(nodes)
        if len(", ".join(distinct)) <= 20 or len(distinct) == 1
        else f"{len(distinct):,} nodes"
    )


def _commonest(names: Collection[str], width: int = 44) -> str:
    """Return the commonest names with their counts, as far as they fit."""
    counts = sorted(Counter(names).items(), key=lambda each: (-each[1], each[0]))
    shown: list[str] = []
    for name, count in counts:
        word = f"{name} ({count:,})" if count > 1 else name
        if shown and len(", ".join([*shown, word])) > width:
            return f"{', '.join(shown)} and {len(counts) - len(shown):,} more"
        shown.append(word)
    return ", ".join(shown) or "-"


def _fraction(resource: str, usage: Mapping[str, ResourceUsage], *, percent: bool = False) -> str:
    requested, allocatable = usage.get(resource, (0, 0))
    if not allocatable:
        return "-"
    amounts = "/".join(
        f"{amount / 1000:.2f}".rstrip("0").rstrip(".")
        if resource == CPU
        else spell_amount(resource, amount)
        for amount in (requested, allocatable)
    )
    return f"{amounts} ({requested / allocatable:.0%})" if percent else amounts


def _resources(outcome: SimulationResult) -> list[str]:
    """Return CPU and memory, then GPUs, then the other extended resources that are in use."""
    every = {**outcome.before, **outcome.after}
    shown = [n for n, use in every.items() if n in (CPU, MEMORY) or "gpu" in n or use.requested]
    return sorted(shown, key=lambda name: (name not in (CPU, MEMORY), "gpu" not in name))


def _title(resource: str) -> str:
    return resource.rpartition("/")[2].upper()


def _shown_owner(owner: Ref) -> str:
    return "static pods" if owner.kind == "Node" else str(owner)


def _zone(outcome: SimulationResult, node: str) -> str:
    return outcome.nodes[node].labels.get(ZONE, "-") if node in outcome.nodes else "-"


def _placed(outcome: SimulationResult) -> list[PodResult]:
    return [each for each in outcome.placements if each.pod.node_name]


def _grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
