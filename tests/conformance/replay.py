"""Putting a recording's questions to Berth."""

import json
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.engine.cycle import Fits, run_cycle
from scheduler.engine.preemption.search import Plan
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.kinds import POD
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.registry import KINDS, PLUGINS
from testkit.engine import empty_cluster
from testkit.reference.verdict import Verdict, differences, first_sentence
from tests.conformance import victims
from tests.conformance.recording import Fact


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
    set_aside = victims.set_aside(recording)
    for number, (question, verdict) in enumerate(answers(recording), start=1):
        if lines := differences(question.verdict, verdict, set_aside.get(number)):
            yield Disagreement(recording.seed, number, json.loads(bytes(question.pod)), lines)


def answers(recording, *, as_configured=False):
    """Yield each question with Berth's verdict.

    One cluster takes all the changes and serves all the profiles, so that a stale cache shows.
    """
    cluster, random = empty_cluster(), Random(recording.seed)
    profiles = parse_configuration(recording.configuration).profiles
    profiles = profiles if as_configured else map(_upstream, profiles)
    frameworks = {p.scheduler_name: Framework(p, cluster) for p in profiles}
    for step in recording.steps:
        if not isinstance(step, Fact):
            pod = POD.decode(step.pod)
            yield step, _verdict(frameworks[pod.spec.scheduler_name], pod, random)
        elif kind := KINDS.get(step.kind):
            (cluster.delete if step.gone else cluster.update)(kind.decode(step.data))


def _upstream(profile):
    """Without Berth's own settings, which the reference's configuration cannot name to disable."""
    scorers = tuple(each for each in profile.scorers if PLUGINS[each[0]].upstream)
    no_accelerators = {AcceleratorPacking.name: AcceleratorPacking.Args(resources=())}
    return replace(profile, scorers=scorers, args={**profile.args, **no_accelerators})


def _verdict(framework, pod, random):
    try:
        outcome = run_cycle(framework, pod, random)
    except PluginError:
        return Verdict(error=True)
    if isinstance(outcome, Fits):
        # A cycle tells only of the winner.
        evaluation = framework.evaluate(pod)
        feasible = frozenset(evaluation.feasible_nodes())
        return Verdict(feasible, evaluation.scores_by_node(), chosen=outcome.node_name)
    failure = first_sentence(outcome.message)
    if not isinstance(outcome.plan, Plan):
        return Verdict(failure=failure)
    node, evicted = outcome.plan.node_name, frozenset(map(str, outcome.plan.victims))
    return Verdict(failure=failure, nominated=node, candidates={node: evicted})
