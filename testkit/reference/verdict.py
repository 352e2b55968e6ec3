"""What a scheduler makes of one pod, in a form that both schedulers can give."""

from enum import StrEnum

import msgspec


class Difference(StrEnum):
    """A documented reason why Berth may evict other pods than kube-scheduler does."""

    PINNED = "pinned pods"
    #: With this one, Berth may find no plan at all.
    TERMINATING = "terminating pods under a spread constraint"


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    feasible: frozenset[str] = frozenset()
    #: Weighted, by node and plugin. With fewer than two feasible nodes, nothing is scored.
    scores: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    #: The first sentence of the message, if no node is feasible.
    failure: str = ""
    #: The attempt ended in `SchedulerError`. The words for it are each scheduler's own.
    error: bool = False
    #: Berth's choice among the feasible nodes. kube-scheduler's is any with the best total.
    chosen: str = ""
    #: The node on which it would evict pods.
    nominated: str = ""
    #: Whom it would evict, by node. Berth tells only of the nominated one.
    candidates: dict[str, frozenset[str]] = msgspec.field(default_factory=dict)

    @property
    def victims(self):
        return self.candidates.get(self.nominated, frozenset())


def first_sentence(message):
    return message[: message.index(". ") + 1] if ". " in message else message


def differences(reference, berth, excuse=None):
    """Describe, a line each, where Berth's verdict departs from the reference's."""

    def line(what, expected, actual):
        return f"{what}: kube-scheduler {expected!r}, Berth {actual!r}"

    if reference.error != berth.error:
        return [line("ends in an error", reference.error, berth.error)]
    lines = [
        line(f"{node} is feasible", node in reference.feasible, node in berth.feasible)
        for node in sorted(reference.feasible ^ berth.feasible)
    ]
    if reference.failure != berth.failure:
        lines.append(line("failure", reference.failure, berth.failure))
    excused = excuse is Difference.TERMINATING or (excuse is Difference.PINNED and berth.victims)
    if reference.victims != berth.victims and not excused:
        plans = ((each.nominated, sorted(each.victims)) for each in (reference, berth))
        lines.append(line("preemption", *plans))
    if lines:
        # Scores are normalised over the feasible nodes, so they would all differ too.
        return lines
    for node in sorted(reference.scores.keys() | berth.scores.keys()):
        # A plugin that is skipped adds 0.
        expected, actual = reference.scores.get(node, {}), berth.scores.get(node, {})
        lines += [
            line(f"{plugin} on {node}", expected.get(plugin, 0), actual.get(plugin, 0))
            for plugin in sorted(expected.keys() | actual.keys())
            if expected.get(plugin, 0) != actual.get(plugin, 0)
        ]
    totals = {node: sum(reference.scores.get(node, {}).values()) for node in reference.feasible}
    best = sorted(node for node, total in totals.items() if total == max(totals.values()))
    if best and not lines and berth.chosen not in best:
        lines.append(line("node", best, berth.chosen))
    return lines
