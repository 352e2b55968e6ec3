"""Where Berth declines to follow kube-scheduler. Each test shows what both really do."""

import pytest

from testkit import manifests as m
from testkit.generate import Change
from testkit.generate.changes import patched
from testkit.generate.node_rules import PREFERRED, REQUIRED
from testkit.reference.kube_scheduler import running_reference
from tests.conformance.read_only import running_read_only_reference
from tests.conformance.recording import Recorder, Recording
from tests.conformance.replay import answers

NO_AFFINITY = {"disabled": [{"name": "NodeAffinity"}]}
CONFIGURATION = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "profiles": [
        {"schedulerName": "berth"},
        {"schedulerName": "lax", "plugins": {"filter": NO_AFFINITY, "score": NO_AFFINITY}},
    ],
}


class Scene:
    """A cluster built by hand, in which nothing is refreshed unless a test asks for it."""

    def __init__(self, reference):
        self._recording = Recording(0, CONFIGURATION)
        self.recorder = Recorder(reference, self._recording)
        self._present = []

    def create(self, *manifests):
        self._present += manifests
        self.recorder.apply(Change("create", manifest) for manifest in manifests)

    def delete(self, *manifests):
        self._present = [manifest for manifest in self._present if manifest not in manifests]
        self.recorder.apply(Change("delete", manifest) for manifest in manifests)

    def clear(self):
        self.delete(*self._present)

    def verdicts(self, pod, **options):
        """kube-scheduler's, and Berth's."""
        self.recorder.ask([Change("create", pod)])
        *_, (question, berth) = answers(self._recording, **options)
        return question.verdict, berth


@pytest.fixture(scope="module")
def reference():
    with running_reference(CONFIGURATION) as running:
        yield running


@pytest.fixture
def scene(reference):
    scene = Scene(reference)
    yield scene
    scene.clear()


@pytest.fixture(scope="module")
def preempting_reference():
    with running_read_only_reference(CONFIGURATION) as running:
        yield running


@pytest.fixture
def full_scene(preempting_reference):
    scene = Scene(preempting_reference)
    yield scene
    scene.clear()


def node(name, image_mib=None):
    images = [{"names": ["web:1"], "sizeBytes": image_mib << 20}] if image_mib else []
    status = {"allocatable": {"pods": "10"}, "images": images}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}


def pod(name, host_port=0, **spec):
    ports = [{"containerPort": 80, "hostPort": host_port}]
    containers = [{"name": "main", "image": "web:1", "ports": ports}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedulerName": "berth", "containers": containers, **spec},
    }


def image_scores(verdict):
    return [verdict.scores[name]["ImageLocality"] for name in ("a", "b")]


def test_nodes_with_the_same_image_score_the_same(scene):
    scene.create(node("a", image_mib=1000))
    # An attempt that binds nothing makes kube-scheduler look at `a` while it is the only holder.
    scene.verdicts(pod("earlier", nodeSelector={"fits": "nowhere"}))
    scene.create(node("b", image_mib=1000))

    upstream, berth = scene.verdicts(pod("later"))
    assert image_scores(upstream) == [48, 100]
    assert image_scores(berth) == [100, 100]

    scene.recorder.refresh()
    upstream, _ = scene.verdicts(pod("after-a-refresh"))
    assert image_scores(upstream) == [100, 100]


def test_an_image_has_the_size_that_each_node_reports(scene):
    scene.create(node("a", image_mib=1000), node("b", image_mib=500))

    upstream, berth = scene.verdicts(pod("sized"))
    assert image_scores(upstream) == [100, 100]
    assert image_scores(berth) == [100, 48]


def test_a_host_port_stays_taken_while_any_pod_holds_it(scene):
    leaver = pod("leaver", host_port=80, nodeName="a")
    scene.create(node("a"), pod("stayer", host_port=80, nodeName="a"), leaver)
    scene.delete(leaver)

    upstream, berth = scene.verdicts(pod("third", host_port=80))
    assert upstream.feasible == {"a"}
    assert "didn't have free ports" in berth.failure

    scene.recorder.refresh()
    upstream, berth = scene.verdicts(pod("fourth", host_port=80))
    assert upstream == berth


def test_disabling_the_node_affinity_filter_disables_its_pre_filter(scene):
    scene.create(node("a"), node("b"))
    only_a = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [only_a]}}}

    upstream, berth = scene.verdicts(pod("pinned", schedulerName="lax", affinity=affinity))
    assert upstream.feasible == {"a"}
    assert berth.feasible == {"a", "b"}


def test_disabling_the_node_affinity_score_disables_its_pre_score(scene):
    scene.create(node("a"), node("b"))
    unparsable = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["x"]}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": unparsable}]}}

    upstream, berth = scene.verdicts(pod("picky", schedulerName="lax", affinity=affinity))
    assert upstream.error
    assert berth.feasible == {"a", "b"}


def test_a_namespace_selector_that_only_excludes_leaves_those_namespaces_out(scene):
    web = {"app": "web"}
    # Nothing on this control plane finishes deleting a namespace, so it stays.
    scene.recorder.apply([Change("create", m.namespace("shop", {"team": "red"}))])
    scene.create(m.node("a"), m.node("b"), m.pod("running", namespace="shop", node="a", labels=web))
    others = m.expression("team", "NotIn", "red")
    affinity = m.pod_anti_affinity(web, namespaceSelector={"matchExpressions": [others]})

    upstream, berth = scene.verdicts(m.pod("shy", affinity=affinity))
    assert upstream.feasible == {"b"}
    assert berth.feasible == {"a", "b"}


def test_a_pod_that_can_run_elsewhere_is_evicted_before_a_pinned_one(full_scene):
    free = m.pod("free", node="a", cpu="2", priority=0)
    pinned = m.pod("pinned", node="a", cpu="2", priority=0, nodeSelector={m.HOSTNAME: "a"})
    full_scene.create(m.node("a", cpu="4"), free, pinned)
    started = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    full_scene.recorder.apply([patched(free, started, "status")])

    upstream, berth = full_scene.verdicts(m.pod("urgent", cpu="2", priority=10))
    assert upstream.victims == {"default/pinned"}
    assert berth.victims == {"default/free"}


@pytest.mark.parametrize(
    "costly",
    [{"gpu": 8}, {"gpu": 1, "terminationGracePeriodSeconds": 86400}],
    ids=["more accelerators", "a day of grace"],
)
def test_among_equal_priorities_an_older_pod_goes_before_a_costlier_one(full_scene, costly):
    older = m.pod("older", node="a", gpu=1, priority=0)
    younger = m.pod("younger", node="b", priority=0, **costly)
    full_scene.create(m.node("a", gpu=1), m.node("b", gpu=costly["gpu"]), older, younger)
    started = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    full_scene.recorder.apply([patched(older, started, "status")])

    upstream, berth = full_scene.verdicts(m.pod("urgent", gpu=1, priority=10), as_configured=True)
    assert upstream.victims == {"default/younger"}
    assert berth.victims == {"default/older"}


def test_nobody_is_evicted_for_a_spread_that_a_terminating_pod_only_seems_to_relieve(full_scene):
    web = {"app": "web"}
    leaving = m.pod("leaving", node="a", labels=web, priority=0)
    staying = m.pod("staying", node="a", labels=web, priority=100)
    full_scene.create(m.node("a", zone="a"), m.node("b", zone="b", pods=0), leaving, staying)
    full_scene.recorder.apply([Change("terminate", leaving)])

    def urgent(name):
        return m.pod(name, labels=web, priority=10, topologySpreadConstraints=[m.spread(web)])

    upstream, berth = full_scene.verdicts(urgent("before"))
    assert upstream.victims == {"default/leaving"}
    assert not berth.victims

    full_scene.delete(leaving)
    upstream, _ = full_scene.verdicts(urgent("after"))
    assert not upstream.feasible
