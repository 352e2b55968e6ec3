"""What a scheduler makes of one pod, in a form that both schedulers can give."""

import msgspec


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    feasible: frozenset[str] = frozenset()
    #: Weighted, by node and plugin. With fewer than two feasible nodes, nothing is scored.
    scores: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    #: The first sentence of the message, if no node is feasible.
    failure: str = ""
    #: The attempt ended in `SchedulerError`. The words for it are each scheduler's own.
    error: bool = False


def differences(reference, berth):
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
    return lines
