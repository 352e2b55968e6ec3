"""What a tenant is told by default, on generated clusters that are full of secrets.

Every secret name holds `zq`, and every secret size or priority holds `773`.
"""

import math
import re
from random import Random

import pytest

from scheduler.diagnosis.hints import hint, with_hint
from scheduler.engine.instructions import Bind, Evict, MarkUnschedulable
from scheduler.kube.writes import events
from scheduler.service.webhook.emptiness import why_never
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig

SEEDS = range(20)
SECRET = re.compile("zq|773")
WEB = {"app": "web"}
PORT = [{"containerPort": 80, "hostPort": 80}]
#: The holder of a reservation is told its nodes, as a preemptor is told its nominated node.
HELD_NODES = re.compile(r"(?<=reservation: holding ).*?(?=, where)")


def secrets(salt):
    """The hidden names, by what they name. They are alike in length, and unlike in letters."""
    rng = Random(salt)
    kinds = "node key value taint pool resource zone class volume namespace pod gang budget"
    return {kind: "zq" + "".join(rng.choices("abcdefghijklmnop", k=9)) for kind in kinds.split()}


def cluster(rng, hidden, salt):
    """Nodes, storage and another namespace's pods, with some of the tenant's among them."""
    other, zone, storage = hidden["namespace"], hidden["zone"], hidden["class"]
    yield from (v.storage_class(storage), v.storage_class())
    yield v.claim("bound", volume="pv")
    yield v.volume("pv", claim="bound", phase="Bound", zone=f"{zone}-0")
    yield v.claim("large", size="1Ti")
    yield v.volume(hidden["volume"], size="773Gi")
    yield v.claim(hidden["volume"], storage, namespace=other)
    yield m.budget(hidden["budget"], {"app": hidden["pod"]}, 0, namespace=other)
    for n in range(rng.randint(2, 4)):
        name = f"{hidden['node']}-{n}"
        taints = [m.taint(hidden["taint"], hidden["pool"]), m.taint("dedicated", hidden["pool"])]
        pool = rng.choice(["open", "shut"]) if n else "open"
        yield m.node(
            name,
            cpu="4773m",
            memory=f"{7730 + salt}Mi",
            gpu=4,
            allocatable={f"example.com/{hidden['resource']}": 773},
            zone=f"{zone}-{n}",
            labels={"pool": pool, "customer": hidden["value"], hidden["key"]: "yes"},
            taints=[rng.choice(taints)] if pool == "shut" else [],
        )
        yield m.pod(
            f"{hidden['pod']}-{n}",
            namespace=other,
            node=name,
            labels={"app": hidden["pod"]},
            priority=rng.choice([-773, 773, 773]),
            restartPolicy="Never",
            containers=[m.container(cpu="1773m", gpu=2, ports=PORT)],
            nodeSelector={"customer": hidden["value"]},
            tolerations=[m.toleration(hidden["taint"]), m.toleration("dedicated")],
            affinity=m.pod_anti_affinity(WEB, hidden["key"], namespaces=["default"]),
        )
        yield m.pod(f"own-{n}", node=name, cpu=1, gpu=1, restartPolicy="Never")
    urgent = {"priority": 773, "priorityClassName": hidden["gang"], "namespace": other}
    if (newcomer := rng.choice(["preemptor", "gang", None])) == "preemptor":
        yield m.pod(hidden["pod"], gpu=4, **urgent)
    elif newcomer:
        labels = m.member_of(hidden["gang"], 1)
        yield m.pod(hidden["gang"], gpu=4, labels=labels, preemptionPolicy="Never", **urgent)


def tenant(rng, guessed):
    """Pods that go wrong in many ways, some by coming within a letter of a guessed secret."""
    near = {kind: f"zx{name[2:]}" for kind, name in guessed.items()}
    node = {"key": "metadata.name", "operator": "In", "values": [f"{near['node']}-0"]}
    terms = {"nodeSelectorTerms": [{"matchFields": [node]}]}
    shut = {"nodeSelector": {"pool": "shut"}}
    mistakes = [
        {"nodeSelector": {"customer": "x"}},
        {"nodeSelector": {"customer": near["value"]}},
        {"nodeSelector": {"customer": near["value"]}, "cpu": 64},
        {"nodeSelector": {near["key"]: "yes"}},
        {"nodeSelector": {m.ZONE: f"{near['zone']}-0"}},
        {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}},
        shut,
        shut | {"tolerations": [m.toleration(near["taint"])]},
        shut | {"tolerations": [m.toleration("dedicated", near["pool"])]},
        {"cpu": 4, "tolerations": [m.toleration("dedicated", near["pool"])]},
        {"cpu": 4, "tolerations": [m.toleration(near["taint"])]},
        {"cpu": 64},
        {"memory": "1Ti"},
        {"requests": {f"example.com/{near['resource']}": 1}},
        {"containers": [m.container(ports=PORT)]},
        {"labels": WEB},
        {"topologySpreadConstraints": [m.spread(WEB, near["key"])]},
        {"affinity": m.pod_affinity({"app": near["pod"]}, namespaceSelector={})},
        {"volumes": v.mounts(near["volume"])},
        {"volumes": v.mounts("typo")},
        {"volumes": v.mounts("large")},
        {"volumes": v.mounts("bound")} | shut | {"tolerations": [m.toleration()]},
        {"gpu": 1},
        {"gpu": 2},
    ]
    yield v.claim("typo", near["class"])
    for n, fields in enumerate(rng.sample(mistakes, 18)):
        yield m.pod(f"p{n}", **fields)
    if rng.random() < 0.3:
        yield m.pod("urgent", gpu=3, priority=1000)
    for n in range(2):
        yield m.pod(f"member-{n}", cpu=2, labels=m.member_of("wide", 2))
        yield m.pod(f"wider-{n}", cpu=4, labels=m.member_of("wider", 2))


def told(seed, salt, config=None):
    """Every condition, event and warning that Berth writes in the tenant's namespace."""
    manifests = [*cluster(Random(seed), secrets(salt), salt), *tenant(Random(seed), secrets(0))]
    for index, manifest in enumerate(manifests):
        manifest["metadata"]["uid"] = f"uid-{index}"
    rig, texts = Rig(*manifests, config=config), []
    engine, redact = rig.engine, rig.configuration.hints != "full"
    for manifest in manifests:
        if manifest["kind"] == "Pod" and manifest["metadata"]["namespace"] == "default":
            pod = m.record(manifest)
            texts.append(why_never(engine.framework_for(pod).profile, engine.cluster, pod) or "")
    for now in (0, 400, 440):
        rig.now = now
        if now == 440:  # By then the gangs have reserved.
            rig.update(*(m.pod(f"late-{n}", gpu=1) for n in range(3)))
        for order in engine.step(math.inf):
            match order:
                case MarkUnschedulable(pod, _, message) if pod.namespace == "default":
                    advice = hint(engine.framework_for(pod), pod, redact=redact)
                    texts.append(with_hint(HELD_NODES.sub("NODES", message), advice))
                case Evict(preemptor, victims):
                    texts += [
                        events.preempted_by(preemptor, each).replace(each.node_name, "ITS NODE")
                        for each in victims
                        if each.namespace == "default"
                    ]
                case Bind(pod, node_name):
                    engine.bound(pod.uid, node_name)
    return texts


@pytest.mark.parametrize("seed", SEEDS)
def test_no_default_message_holds_a_secret(seed):
    assert [text for text in told(seed, 0) if SECRET.search(text)] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_guess_that_nearly_matches_is_told_what_any_other_is(seed):
    assert told(seed, 0) == told(seed, 1)


def test_the_clusters_give_every_kind_of_message_and_full_hints_tell_their_secrets():
    text = "\n".join(text for seed in SEEDS for text in told(seed, 0, {"hints": "full"}))
    hidden = secrets(0)
    for kind in ("node", "key", "value", "taint", "pool", "resource", "zone", "class"):
        assert hidden[kind] in text
    for kind in ("namespace", "pod", "gang", "budget", "volume"):
        assert hidden[kind] not in text
    for words in (
        "at most 4773m",
        "members fit",
        "preemption: ",
        "reservation: holding",
        "kept for another namespace's",
        "it outranks this pod",
    ):
        assert words in text
