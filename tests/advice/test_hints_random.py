"""What holds of every hint, on generated clusters."""

import ast
import json
import re
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.diagnosis import hints, well_known
from scheduler.framework.runner import Framework
from scheduler.model.amounts import spell_amount
from scheduler.model.pod import Pod
from scheduler.model.selectors import EVERYTHING
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.label_index import PodQuery
from testkit import generate
from testkit import manifests as m
from testkit.engine import empty_cluster


def words(text):
    return set(re.findall(r"[A-Za-z0-9]+", text))


def own_words():
    """Those of the hints' templates, without docstrings."""
    found = {"TCP"}
    for path in (*Path(hints.__file__).parent.glob("*.py"), Path(well_known.__file__)):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                found |= words(node.value) if isinstance(node.value, str) else set()
    return found | {"in", "notin"}


OWN_WORDS = own_words()


def apply(cluster, changes, disguise=lambda record: record):
    for change in changes:
        record = change.record()
        if isinstance(record, Pod):
            record = disguise(replace(record, uid=str(record))) if record.node_name else None
        if record:
            (cluster.delete if change.gone else cluster.update)(record)


def rejected_pods(seed):
    """Each with its manifest, its framework, and one whose other pods are named the other way."""
    rng = Random(seed)
    world = (
        generate.StatefulWorld(rng) if seed % 2 else generate.World(rng, size=rng.choice([3, 9]))
    )
    config = None if seed % 2 else generate.configuration(rng)
    profiles = parse_configuration(config, take_over=True).profiles
    cluster, renamed = empty_cluster(), empty_cluster()

    def make(changes):
        apply(cluster, changes)
        apply(renamed, changes, lambda pod: replace(pod, name=f"of.{pod.namespace}.{pod.name}"))

    make(world.populate())
    for _ in range(60):
        make(world.churn())
        profile = rng.choice(profiles)
        changes = world.arrival(profile.scheduler_name)
        make(changes)
        manifest = [change.manifest for change in changes if change.kind == "Pod"][-1]
        framework, pod = Framework(profile, cluster), m.record(manifest)
        if len(framework.filter(pod).rows):
            assert hints.hint(framework, pod, redact=False) == ""
        else:
            yield manifest, pod, framework, Framework(profile, renamed)


def readable(cluster, namespace):
    """What a hint may quote of a namespace's pods and claims."""
    for pod in map(
        cluster.pods.at, cluster.pods.find(PodQuery(EVERYTHING, frozenset([namespace])))
    ):
        yield pod.name
        yield from (term.topology_key for term in pod.spec.pod_affinity.forbidden)
    for claim in cluster.table(VolumeTable).claims.values():
        if claim.namespace == namespace:
            yield from (claim.name, claim.attributes.storage_class, claim.volume_name)
            yield spell_amount("storage", claim.size)


@pytest.mark.parametrize("seed", range(12))
def test_a_hint_tells_only_what_it_may(seed):
    hinted = 0
    for manifest, pod, framework, renamed in rejected_pods(seed):
        before = framework.filter(pod)
        message = before.failure_message()
        full = hints.hint(framework, pod, redact=False)
        assert full or any(found.mask is None for _, found in before.rejections), message
        assert len(full.encode()) <= 400
        hinted += bool(full)

        named = re.findall(r"\bof\.(\w+)\.", hints.hint(renamed, pod, redact=False))
        assert set(named) <= {pod.namespace}

        redacted = hints.hint(framework, pod, redact=True)
        requests = " ".join(spell_amount(*request) for request in pod.spec.requests.actual)
        requests += "".join(f" {amount}m" for amount in requests.split())
        ports = " ".join(str(port.port) for port in pod.spec.host_ports)
        allowed = OWN_WORDS | words(f"{json.dumps(manifest)} {requests} {ports}")
        flaws = " ".join(term.problem or "" for term in pod.spec.node_affinity.required or ())
        allowed |= words(flaws) | words(" ".join(readable(framework.cluster, pod.namespace)))
        assert words(redacted) <= allowed, redacted
        assert bool(re.search(r"\. (Check|Wait|Ask) ", redacted)) == bool(redacted) >= bool(full)
        assert len(redacted.encode()) <= 400
        named = re.findall(r"\bof\.(\w+)\.", hints.hint(renamed, pod, redact=True))
        assert set(named) <= {pod.namespace}

        assert framework.filter(pod).failure_message() == message
    assert hinted


@pytest.mark.parametrize("seed", range(6))
def test_a_hint_does_not_depend_on_the_order_in_which_the_cluster_was_listed(seed):
    world = generate.World(Random(seed), size=6)
    changes = world.populate()
    latest = {(c.kind, c.manifest["metadata"]["name"], namespace(c)): c for c in changes}
    (profile,) = parse_configuration().profiles
    frameworks = [Framework(profile, empty_cluster()) for _ in range(2)]
    apply(frameworks[0].cluster, latest.values())
    apply(frameworks[1].cluster, reversed(latest.values()))
    for _ in range(80):
        pod = m.record(world.pod("berth"))
        one, other = (hints.hint(framework, pod, redact=False) for framework in frameworks)
        assert one == other


def namespace(change):
    return change.manifest["metadata"].get("namespace")
