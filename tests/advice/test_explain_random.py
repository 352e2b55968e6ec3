"""An explanation agrees with the engine, on generated clusters."""

import re
from itertools import chain
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.diagnosis.blockers import Distance, rank_nodes
from scheduler.diagnosis.hints import hint
from scheduler.diagnosis.holds import HoldFinder
from scheduler.explain.as_json import explanation_json
from scheduler.explain.as_text import explanation_lines
from scheduler.explain.explanation import Explanation
from scheduler.explain.judgement import Judge
from scheduler.explain.questions import Question
from scheduler.framework.filter import Filter
from scheduler.model.pod import Pod
from scheduler.plugins.registry import PLUGINS
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView, Policy
from scheduler.state.trial import Trial
from testkit import devices as d
from testkit import generate
from testkit import manifests as m
from testkit.device_rig import asking, gpu_nodes, running
from testkit.generate import stateful

SEEDS = range(16)


def arrivals(seed):
    """Waiting pods, each with the view of its moment. Some earlier ones are nominated."""
    rng = Random(seed)
    if seed % 2:
        world, config = generate.StatefulWorld(rng), stateful.configuration()
    else:
        world, config = generate.World(rng, rng.choice([3, 12])), generate.configuration(rng)
    configuration = parse_configuration(config, take_over=True)
    view = ClusterView(Snapshot(), Policy(configuration, "generated"))

    def make(changes):
        for change in changes:
            record = change.record()
            if isinstance(record, Pod):
                record = replace(record, uid=str(record)) if record.node_name else None
            if record:
                (view.cluster.delete if change.gone else view.cluster.update)(record)

    make(world.populate())
    for _ in range(60):
        make(world.churn())
        changes = world.arrival(rng.choice(configuration.profiles).scheduler_name)
        make(changes)
        pod = m.record([change.manifest for change in changes if change.kind == "Pod"][-1])
        if view.cluster.nodes and rng.random() < 0.1:
            pod = replace(pod, nominated_node=rng.choice(list(view.cluster.nodes.rows)))
            view.cluster.nominate(pod, pod.nominated_node)
        yield view, pod


def with_devices_and_features():
    """Pods for the filters that the generated clusters do not reach."""
    view = ClusterView(Snapshot(), Policy(parse_configuration(), "defaults"))
    claim, pod = asking("p", d.request(count=2))
    for each in (*gpu_nodes(2), *running("a", "n0", *(f"gpu-{n}" for n in range(7))), claim):
        view.cluster.update(m.record(each))
    mount = {"name": "a", "mountPath": "/a", "bindMountOptions": ["noexec"]}
    for each in (pod, m.pod("q", containers=[m.container(volumeMounts=[mount])])):
        yield view, m.record(each)


def covered(nodes, masks):
    union = np.zeros(nodes.size, np.bool_)
    for mask in masks:
        union |= True if mask is None else mask
    return np.flatnonzero(union & nodes.present).tolist()


def test_each_plugins_facts_cover_just_the_nodes_that_it_rejects():
    rejecting = set()
    for view, pod in chain(*map(arrivals, SEEDS), with_devices_and_features()):
        nodes, framework = view.cluster.nodes, view.framework_for(pod)
        rejections = framework.filter(pod).rejections
        for plugin in framework.filters:
            own = [found for by, found in rejections if by is plugin]
            rejected = covered(nodes, (found.mask for found in own))
            facts = [each for found in own for each in found.facts()]
            assert all(fact is not None for fact, _ in facts), plugin.name
            assert covered(nodes, (mask for _, mask in facts)) == rejected, (plugin.name, pod)
            rejecting |= {plugin.name} if rejected else set()
    filters = {name for name, plugin in PLUGINS.items() if issubclass(plugin, Filter)}
    assert filters - rejecting == {"NodeName"}


def test_the_hint_is_about_the_node_that_explain_puts_first():
    named = alike = 0
    for view, pod in (each for seed in SEEDS for each in arrivals(seed)):
        judgement = Judge(view, HoldFinder(view, None)).judge(pod)
        if judgement.feasible or not judgement.nodes:
            continue
        framework, row = view.framework_for(pod), judgement.nearest_row
        name = judgement.nodes.by_row[row].name
        if not judgement.on_every_node:
            assert judgement.node_groups()[0].names[0] == name
        words = set(
            re.findall(r"(?:on|off|out) node ([\w.-]*\w)", hint(framework, pod, redact=False))
        )
        assert words <= {name}
        named += len(words)

        # A redacted hint names no node, and knows of no typo that only the nodes could show.
        with Trial(view.cluster) as trial:
            full, redacted = (
                next(rank_nodes(framework, pod, trial, redact=r)) for r in (False, True)
            )
        typos = any(
            np.any(each.distance < 0) or each.distance is Distance.MISTYPED_LABEL
            for each in (*full.blockers, *redacted.blockers)
        )
        if not (typos or len(full.evaluation.rows)):
            assert full.nearest[row]
            assert redacted.distances[row] == redacted.distances.min()
            alike += 1
    assert named > 50
    assert alike > 200


@pytest.mark.parametrize("seed", SEEDS)
def test_a_node_has_reasons_if_and_only_if_the_engine_rejects_it(seed):
    for view, pod in arrivals(seed):
        judgement = Judge(view, HoldFinder(view, None)).judge(pod)
        subject = Subject({}, pod, Manifest("Pod", pod.namespace, pod.name, b"{}"), applied=True)
        explanation = Explanation(Question(subject, "The pod", exists=True), judgement, [], [])
        nodes = explanation_json(explanation)["nodes"]

        assert sorted(node["name"] for node in nodes) == sorted(view.cluster.nodes.rows)
        evaluation = view.filter(pod)
        feasible = {node["name"] for node in nodes if node["feasible"]}
        assert feasible == set(evaluation.feasible_nodes())
        for node in nodes:
            assert node["feasible"] != bool(node["reasons"])
            assert len(set(node["reasons"])) == len(node["reasons"])
            assert not [reason for reason in node["reasons"] if reason.endswith(" ")]
        if len(feasible) > 1 and not judgement.error:
            view.framework_for(pod).score(pod, evaluation)
            scores = {node["name"]: node["scores"] for node in nodes if node["feasible"]}
            assert scores == evaluation.scores_by_node()

        lines = list(explanation_lines(explanation))
        assert len(lines) <= 80
        assert all(len(line) <= 100 or " " not in line.lstrip(" -") for line in lines)
