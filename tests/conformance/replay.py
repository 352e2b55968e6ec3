"""Putting a recording's questions to Berth."""

import json
from dataclasses import dataclass

from scheduler.engine.framework import Framework
from scheduler.model.config.load import parse_configuration
from scheduler.model.kinds import KINDS, POD
from scheduler.plugins.plugin import PluginError
from scheduler.state.cluster import Cluster
from tests.conformance.recording import Fact
from tests.conformance.verdict import Verdict, differences


@dataclass(frozen=True)
class Disagreement:
    seed: int
    #: The pod's place among the questions, from 1.
    number: int
    pod: dict
    differences: list[str]

    def __str__(self):
        metadata, profile = self.pod["metadata"], self.pod["spec"]["schedulerName"]
        name = f"{metadata['namespace']}/{metadata['name']}"
        heading = f"seed {self.seed}, question {self.number}: pod {name}, profile {profile}"
        return "\n  ".join([heading, *self.differences, json.dumps(self.pod)])


def disagreements(recording):
    """Yield one for each pod on which Berth's verdict is not the recorded one."""
    for number, (question, verdict) in enumerate(answers(recording), start=1):
        if lines := differences(question.verdict, verdict):
            yield Disagreement(recording.seed, number, json.loads(bytes(question.pod)), lines)


def answers(recording):
    """Yield each question with Berth's verdict.

    One cluster takes all the changes and serves all the profiles, so that a stale cache shows.
    """
    cluster = Cluster()
    profiles = parse_configuration(recording.configuration).profiles
    frameworks = {profile.scheduler_name: Framework(profile, cluster) for profile in profiles}
    for step in recording.steps:
        if not isinstance(step, Fact):
            pod = POD.decode(step.pod)
            yield step, _verdict(frameworks[pod.spec.scheduler_name], pod)
        elif kind := KINDS.get(step.kind):
            (cluster.delete if step.gone else cluster.update)(kind.decode(step.data))


def _verdict(framework, pod):
    try:
        evaluation = framework.evaluate(pod)
    except PluginError:
        return Verdict(error=True)
    if feasible := evaluation.feasible_nodes():
        return Verdict(frozenset(feasible), evaluation.scores_by_node())
    return Verdict(failure=evaluation.failure_message())
