"""Pods that fit, the mistakes that people make in them, and whether the advice undoes those."""

import copy
import string
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import jsonpatch

from scheduler.explain.fixes.search import find_fixes
from testkit import manifests as m
from testkit.engine import HEADER
from testkit.generate.changes import Change, merged
from testkit.reference.kube_scheduler import running_reference
from testkit.subjects import subject_of, view_of

SCHEDULER = "default-scheduler"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_LABELS = "matchLabels"
TYPE = "node.kubernetes.io/instance-type"
ARCH, PRODUCT = "kubernetes.io/arch", "nvidia.com/gpu.product"
ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
#: Each pool's machine and taints.
POOLS = {
    "general": ({"cpu": 8, "memory": "32Gi"}, "m6i.2xlarge", []),
    "compute": ({"cpu": 16, "memory": "32Gi"}, "c6i.4xlarge", []),
    "highmem": ({"cpu": 16, "memory": "128Gi"}, "r6i.4xlarge", [m.taint("workload", "highmem")]),
    "training": (
        {"cpu": 48, "memory": "192Gi", "gpu": 4},
        "g5.12xlarge",
        [m.taint("dedicated", "training"), m.taint(m.GPU, "present")],
    ),
    "payments": (
        {"cpu": 8, "memory": "32Gi"},
        "m7i.2xlarge",
        [m.taint("team", "payments", "NoExecute")],
    ),
}
HELPERS = ("redis", "postgres", "gateway")


def cluster(rng):
    nodes = []
    for pool, (size, machine, taints) in POOLS.items():
        for index, zone in enumerate(ZONES * (2 if pool == "general" else 1)):
            labels = {"pool": pool, TYPE: machine, "disktype": rng.choice(["nvme", "standard"])}
            labels |= {"kubernetes.io/os": "linux", "generation": str(rng.randint(4, 7))}
            labels |= {ARCH: "amd64"} | ({PRODUCT: "NVIDIA-A10G"} if "gpu" in size else {})
            nodes.append(m.node(f"{pool}-{index}", zone=zone, labels=labels, taints=taints, **size))
    nodes[0]["spec"]["unschedulable"] = True
    nodes[1]["spec"]["taints"] = [m.taint("node.kubernetes.io/not-ready")]
    role = "node-role.kubernetes.io/control-plane"
    nodes.append(m.node("control", zone=ZONES[0], labels={role: ""}, taints=[m.taint(role)]))
    pods = []
    for name in (node["metadata"]["name"] for node in nodes):
        port = {"containerPort": 9100, "hostPort": 9100}
        agent = [m.container(cpu="100m", ports=[port])]
        pods.append(m.pod(f"agent-{name}", node=name, labels={"app": "agent"}, containers=agent))
        for app in rng.sample(HELPERS, rng.randint(0, 2)):
            size = {"cpu": f"{rng.randint(2, 15)}00m", "memory": f"{rng.randint(1, 6)}Gi"}
            pods.append(m.pod(f"{app}-{name}", node=name, labels={"app": app}, **size))
    return [*nodes, *pods]


def healthy(rng, name):
    """A pod as its author meant it. It nearly always fits."""
    pool, labels = rng.choice(list(POOLS)), {"app": name}
    size, machine, taints = POOLS[pool]
    wishes = [rng.choice([("pool", pool), (TYPE, machine)])] if taints or rng.random() < 0.7 else []
    extras = [("disktype", "nvme"), (m.ZONE, rng.choice(ZONES)), ("kubernetes.io/os", "linux")]
    wishes += rng.sample(extras, rng.randint(0, 2))
    selector = dict(wish for wish in wishes if rng.random() < 0.5)
    terms = [m.expression(key, "In", value) for key, value in wishes if key not in selector]
    terms += [m.expression("generation", "Gt", "4")] * (rng.random() < 0.15)
    affinity = m.node_affinity(*terms) if terms else {}
    if rng.random() < 0.3:
        affinity |= m.pod_affinity({"app": rng.choice(HELPERS)}, rng.choice([m.HOSTNAME, m.ZONE]))
    if rng.random() < 0.3:
        affinity |= m.pod_anti_affinity(labels)
    main = m.container(
        cpu=rng.choice(["100m", "250m", "500m", "1", "2"]),
        memory=rng.choice(["128Mi", "256Mi", "512Mi", "2Gi", "4Gi"]),
        gpu=rng.choice([1, 2, 4]) if "gpu" in size else None,
        ports=[{"containerPort": 8080} | ({"hostPort": 8080} if rng.random() < 0.2 else {})],
    )
    spread = [m.spread(labels, rng.choice([m.ZONE, m.HOSTNAME]))] if rng.random() < 0.35 else None
    return m.pod(
        name,
        labels=labels,
        scheduler=SCHEDULER,
        containers=[main],
        initContainers=[m.sidecar(cpu="100m")] if rng.random() < 0.2 else None,
        nodeSelector=selector or None,
        affinity=affinity or None,
        tolerations=[m.toleration(t["key"], t["value"], t["effect"]) for t in taints] or None,
        topologySpreadConstraints=spread,
    )


def slip(rng, word):
    """One wrong keystroke, inside the name and after any prefix, so that it stays valid."""
    at = rng.randrange(word.rfind("/") + 2, len(word) - 1)
    letter = rng.choice(string.ascii_lowercase)
    return rng.choice(
        [
            word[:at] + word[at + 1 :],
            word[:at] + letter + word[at:],
            word[:at] + letter + word[at + 1 :],
            word[:at] + word[at].swapcase() + word[at + 1 :],
            word[: at - 1] + word[at] + word[at - 1] + word[at + 1 :],
        ]
    )


def _expression(rng, spec):
    term = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]
    return rng.choice(term["matchExpressions"])


def _rename(rng, mapping, key=None):
    key = key or rng.choice(list(mapping))
    mapping[slip(rng, key)] = mapping.pop(key)


def _mistype(rng, mapping, key=None):
    key = rng.choice(list(mapping)) if key is None else key
    mapping[key] = slip(rng, mapping[key])


def _request(spec, name, change):
    for part in spec["containers"][0]["resources"].values():
        if name in part:
            part[name] = change(part[name])


def _misname_gpu(rng, spec):
    wrong = slip(rng, m.GPU)
    for part in spec["containers"][0]["resources"].values():
        part[wrong] = part.pop(m.GPU)


def _company(spec):
    return spec["affinity"]["podAffinity"][REQUIRED][0]


#: The field that each is planted in, and how. One that does not apply to a pod raises.
MISTAKES = {
    "selector key": ("nodeSelector", lambda r, s: _rename(r, s["nodeSelector"])),
    "selector value": ("nodeSelector", lambda r, s: _mistype(r, s["nodeSelector"])),
    "selector for no node": (
        "nodeSelector",
        lambda r, s: s.setdefault("nodeSelector", {}).update(
            r.choice([{"rack": "r7"}, {"disktype": "optane"}, {m.ZONE: "us-east-1a"}])
        ),
    ),
    "affinity key": ("nodeAffinity", lambda r, s: _mistype(r, _expression(r, s), "key")),
    "affinity value": ("nodeAffinity", lambda r, s: _mistype(r, _expression(r, s)["values"], 0)),
    "affinity operator": (
        "nodeAffinity",
        lambda r, s: _expression(r, s).update(operator="DoesNotExist", values=[]),
    ),
    "affinity bound": (
        "nodeAffinity",
        lambda r, s: _expression(r, s).update(key="generation", operator="Gt", values=["70"]),
    ),
    "no toleration": ("tolerations", lambda r, s: s["tolerations"].pop()),
    "no tolerations": ("tolerations", lambda r, s: s.pop("tolerations")),
    "toleration key": ("tolerations", lambda r, s: _mistype(r, r.choice(s["tolerations"]), "key")),
    "toleration value": ("tolerations", lambda r, s: s["tolerations"][0].update(value="true")),
    "toleration typo": ("tolerations", lambda r, s: _mistype(r, s["tolerations"][0], "value")),
    "toleration effect": (
        "tolerations",
        lambda r, s: r.choice(s["tolerations"]).update(effect="PreferNoSchedule"),
    ),
    "cpu unit": ("resources", lambda r, s: _request(s, "cpu", lambda q: q.removesuffix("m"))),
    "memory unit": ("resources", lambda r, s: _request(s, "memory", lambda q: q.replace("M", "G"))),
    "too much cpu": ("resources", lambda r, s: _request(s, "cpu", lambda _: r.choice([20, 64]))),
    "too much memory": ("resources", lambda r, s: _request(s, "memory", lambda _: "150Gi")),
    "too many gpus": ("resources", lambda r, s: _request(s, m.GPU, lambda _: "8")),
    "resource name": ("resources", _misname_gpu),
    "port": ("ports", lambda r, s: s["containers"][0]["ports"][0].update(hostPort=9100)),
    "spread key": (
        "topologySpreadConstraints",
        lambda r, s: _mistype(r, s["topologySpreadConstraints"][0], "topologyKey"),
    ),
    "company": ("podAffinity", lambda r, s: _mistype(r, _company(s)["labelSelector"][_LABELS])),
    "company's key": ("podAffinity", lambda r, s: _mistype(r, _company(s), "topologyKey")),
    "company's namespace": ("podAffinity", lambda r, s: _company(s).update(namespaces=["prod"])),
    "scheduler": ("schedulerName", lambda r, s: _mistype(r, s, "schedulerName")),
}  # fmt: skip
#: These overwrite what the author wrote, or add a sound rule, so nothing shows what was meant.
UNKNOWABLE = {
    *("selector for no node", "affinity operator", "affinity bound", "port"),
    *("too much cpu", "too much memory", "too many gpus"),
}


def _select(key, *values):
    return lambda rng, spec: spec.setdefault("nodeSelector", {}).update({key: rng.choice(values)})


def _ask_for(*sizes):
    def change(rng, spec):
        spec["containers"][0]["resources"] = {"limits": dict(rng.choice(sizes))}

    return change


#: What a pod may well ask for, with no mistake, and no node here has.
WISHES = {
    "architecture": _select(ARCH, "arm64", "ppc64le"),
    "system": _select("kubernetes.io/os", "windows"),
    "GPU model": _select(PRODUCT, "NVIDIA-A10", "NVIDIA-A100", "NVIDIA-A16", "NVIDIA-L40S"),
    "machine": _select(
        TYPE, "m6g.2xlarge", "m6i.xlarge", "m6id.2xlarge", "c7i.4xlarge", "g5g.12xlarge"
    ),
    "zone": _select(m.ZONE, "eu-west-1d", "eu-west-2a", "us-west-1a", "eu-east-1a"),
    "rule": _select("compliance", "pci", "hipaa"),
    "memory": _ask_for(*({"cpu": cpu, "memory": f"{gi}Gi"} for cpu in "128" for gi in (256, 512))),
    "cpu": _ask_for(
        {"cpu": "64"}, {"cpu": "100", "memory": "64Gi"}, {"cpu": "200", "memory": "1Ti"}
    ),
    "accelerator": _ask_for({m.GPU: "8"}, {"amd.com/gpu": "1"}, {"nvidia.com/mig-1g.5gb": "1"}),
}  # fmt: skip


def plant(rng, pod, count, fits):
    """Each mistake is one that would keep the pod Pending by itself."""
    broken, planted = copy.deepcopy(pod), []
    for name in rng.sample(list(MISTAKES), len(MISTAKES)):
        seed, alone, together = rng.random(), copy.deepcopy(pod), copy.deepcopy(broken)
        try:
            for each in (alone, together):
                MISTAKES[name][1](Random(seed), each["spec"])
        except (KeyError, IndexError, ValueError, AttributeError):
            continue
        if together != broken and not fits(alone) and not fits(together):
            broken = together
            planted.append(name)
        if len(planted) == count:
            break
    return broken, planted


def fields(pod):
    spec = dict(pod["spec"])
    containers = [*spec.pop("containers"), *spec.pop("initContainers", ())]
    parts = {key: [c.get(key) for c in containers] for key in ("resources", "ports", "image")}
    return spec.pop("affinity", {}) | spec | parts


@dataclass
class Report:
    #: The pods with mistakes, and how many of them the first fix gives back as they were meant.
    pods: int = 0
    restored: int = 0
    #: Those of them whose mistakes all show what was meant, and the ones not given back.
    knowable: int = 0
    misses: list = field(default_factory=list)
    mistakes: Counter = field(default_factory=Counter)
    #: The well-spelt pods that no node can run, and the fixes that change one without saying so.
    well_spelt: int = 0
    compromised: list = field(default_factory=list)
    patches: int = 0
    #: The patches after which kube-scheduler did not bind the pod.
    unbound: list = field(default_factory=list)


def patched(pod, fix):
    """The pod after a fix's patch, which is the same in both of its forms."""
    after = jsonpatch.apply_patch(pod, fix.pod_json_patch or [])
    assert fix.pod_patch is None or merged(pod, fix.pod_patch) == after
    return after


def examine(count, seed):
    """Of `count` pods with mistakes, and half as many well-spelt ones."""
    rng, report = Random(seed), Report()
    objects = cluster(rng)
    view = view_of(*objects)

    def fits(pod):
        named = pod["spec"]["schedulerName"] == SCHEDULER
        return named and len(view.filter(subject_of(pod, view).pod).rows) > 0

    def fixes_for(pod):
        fixes = find_fixes(subject_of(pod, view), view)
        for fix in (fix for fix in fixes if fix.pod_json_patch):
            mended = patched(pod, fix)
            mended["metadata"]["name"] = f"try-{report.patches}"
            report.patches += 1
            if not reference.ask(Change("create", mended))[1].feasible:
                report.unbound.append((pod, fix))
        return fixes

    with running_reference(HEADER | {"profiles": [{"schedulerName": SCHEDULER}]}) as reference:
        for manifest in objects:
            reference.apply(Change("create", manifest))
        while report.pods < count:
            if fits(pod := healthy(rng, f"pod-{report.pods}")):
                broken, planted = plant(rng, pod, rng.randint(1, 2), fits)
                _judge_first(report, pod, broken, planted, fixes_for(broken))
        while report.well_spelt < count // 2:
            if fits(pod := healthy(rng, f"wish-{report.well_spelt}")):
                WISHES[wish := rng.choice(list(WISHES))](rng, pod["spec"])
                assert not fits(pod)
                _judge_well_spelt(report, wish, fixes_for(pod))
    return report


def _judge_first(report, pod, broken, planted, fixes):
    restored = bool(fixes) and fields(patched(broken, fixes[0])) == fields(pod)
    report.pods += 1
    report.restored += restored
    report.mistakes.update(planted)
    # Whole cores with 256Gi are among the WISHES, so they do not show that 256Mi was meant.
    cores = not pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].endswith("m")
    if UNKNOWABLE.isdisjoint(planted) and not (cores and "memory unit" in planted):
        report.knowable += 1
        if not restored:
            report.misses.append((planted, fixes[0].summary if fixes else "no fix"))


def _judge_well_spelt(report, wish, fixes):
    """It goes by what a fix does to the pod, and not by what the fix says of itself."""
    report.well_spelt += 1
    if not fixes or fixes[0].snippet or not fixes[0].summary.startswith("No node"):
        report.compromised.append((wish, fixes[0].summary if fixes else "no fix"))
    elif unmarked := [fix for fix in fixes if fix.pod_json_patch and not fix.compromise]:
        report.compromised.append((wish, unmarked[0].summary))
