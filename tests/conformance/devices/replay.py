"""Putting a recording's questions to Berth and to the oracle, and checking what Berth allocates."""

import itertools
import json
import math
from collections import Counter
from dataclasses import dataclass, field

from scheduler.engine.instructions import Bind, PreBind
from scheduler.model.errors import PluginError
from scheduler.plugins.registry import KINDS
from testkit import device_oracle as judge
from testkit import devices as d
from testkit.device_oracle.inventory import allocation_of, name_of, results_of
from testkit.engine import Rig
from testkit.generate.changes import merged
from testkit.manifests import record
from tests.conformance.devices.flaws import ERROR, blame
from tests.conformance.recording import Fact
from tests.conformance.replay import Disagreement

_MOST_STEPS = 20


@dataclass
class Report:
    disagreements: list = field(default_factory=list)
    #: Pods on which kube-scheduler alone differs from the oracle, in all and by flaw.
    flawed: int = 0
    flaws: Counter = field(default_factory=Counter)
    #: Pods by what Berth's allocations for them had.
    allocations: Counter = field(default_factory=Counter)


def compare(recording, *, first_only=False):
    """Return a Report. One engine takes all the changes, so that a stale cache shows."""
    report, replay, numbers = Report(), _Replay(recording), itertools.count(1)
    for step in recording.steps:
        if isinstance(step, Fact):
            replay.see(json.loads(bytes(step.data)), gone=step.gone)
            continue
        pod, number = json.loads(bytes(step.pod)), next(numbers)
        expected, actual = _feasible(replay.oracle, pod), replay.feasible(pod)
        if actual != expected:
            lines = [f"feasible nodes: the oracle {expected}, Berth {actual}"]
        else:
            lines = (
                replay.place(pod, actual, report.allocations) if actual not in ([], ERROR) else []
            )
        flaws, unexplained = _explain(replay.oracle, pod, expected, step.verdict)
        if lines := lines + unexplained:
            claims = [json.dumps(claim) for claim in replay.oracle.claims(pod) or ()]
            report.disagreements.append(Disagreement(recording.seed, number, pod, lines + claims))
            if first_only:
                break
        elif flaws:
            report.flawed += 1
            report.flaws.update(flaws)
    return report


def _feasible(oracle, pod):
    try:
        return oracle.feasible(pod)
    except judge.UndecidableError:
        return ERROR


def _explain(oracle, pod, expected, verdict):
    """Return the flaws for which kube-scheduler departs from the oracle, and what none explains."""
    if expected == ERROR:
        return set(), [] if verdict.error else ["only the oracle ends in an error"]
    if verdict.error:
        departures = [(list(oracle.objects["Node"]), ERROR)]
    else:
        departures = [([n], n in verdict.feasible) for n in sorted(verdict.feasible ^ {*expected})]
    blamed = [(nodes, outcome, blame(oracle, pod, nodes, outcome)) for nodes, outcome in departures]
    return {flaw for *_, flaws in blamed for flaw in flaws}, [
        f"no flaw explains kube-scheduler's {outcome} on {nodes}: {verdict.failure}"
        for nodes, outcome, flaws in blamed
        if not flaws
    ]


class _Replay:
    """Berth's engine and the oracle, which see the same objects. It plays the API server."""

    def __init__(self, recording):
        self.oracle = judge.DeviceOracle()
        self._rig = Rig(config=recording.configuration, seed=recording.seed)
        self._serial = itertools.count(1)

    def see(self, manifest, *, gone=False):
        version = {"metadata": {"resourceVersion": str(next(self._serial))}}
        manifest = merged(manifest, version)
        (self.oracle.delete if gone else self.oracle.update)(manifest)
        if manifest["kind"] in KINDS:
            (self._rig.delete if gone else self._rig.update)(manifest)

    def feasible(self, pod):
        decoded = record(pod)
        try:
            return sorted(self._rig.engine.framework_for(decoded).filter(decoded).feasible_nodes())
        except PluginError:
            return ERROR

    def place(self, pod, nodes, tally):
        """Let Berth place the pod, return what is wrong with its claims, and put all back."""
        oracle, key = self.oracle, (pod["metadata"]["namespace"], name_of(pod))
        before = dict(oracle.objects["ResourceClaim"])
        self.see(pod)
        node = self._bind()
        after = dict(oracle.objects["ResourceClaim"])
        written = {k: claim for k, claim in after.items() if claim is not before.get(k)}
        if node not in nodes:
            lines = [f"Berth's answer is {node}, and {nodes} are feasible"]
        else:
            new = [c for k, c in written.items() if not allocation_of(before.get(k, {}))]
            lines = self._faults(oracle.objects["Pod"][key], new, node)
            tally.update({feature for claim in new for feature in _features(claim)})
        self.see(oracle.objects["Pod"][key], gone=True)
        for k, claim in written.items():
            self.see(before.get(k, claim), gone=k not in before)
        return lines

    def _faults(self, pod, new_claims, node):
        oracle = self.oracle
        lines = judge.pod_faults(oracle, pod, node) + judge.overuse(oracle) + judge.leaks(oracle)
        lines += (line for c in new_claims for line in judge.allocation_faults(oracle, c, node))
        # In the pod's order, and then the claim for extended resources.
        ordered = {name_of(c): c for c in (*oracle.claims(pod), *new_claims) if c in new_claims}
        return lines or judge.alternative_faults(oracle, list(ordered.values()), node)

    def _bind(self):
        """Return the node of the one waiting pod, or else what Berth last said of it."""
        last = None
        for _ in range(_MOST_STEPS):
            self._rig.now += 1
            for last in self._rig.engine.step(math.inf):
                if isinstance(last, Bind):
                    return last.node_name
                for patch in last.patches if isinstance(last, PreBind) else ():
                    self._write(patch)
        return repr(last)

    def _write(self, patch):
        kind, body = patch.kind.name, json.loads(json.dumps(patch.body))
        if patch.verb == "create":
            name = body["metadata"].get("name", patch.name)
            names = {"name": name, "namespace": patch.namespace, "uid": f"uid-{name}"}
            self.see(merged(body, {"kind": kind, "metadata": names, "status": None}))
            return
        stored = self.oracle.objects[kind][patch.namespace, patch.name]
        body = {k: v for k, v in body.items() if (k == "status") == (patch.subresource == "status")}
        stored = merged(stored, body)
        self.see(stored, gone=patch.verb == "delete")
        waiting = [r for r in results_of(allocation_of(stored)) if r.get("bindingConditions")]
        if waiting and not stored["status"].get("devices"):
            reports = [d.device_status(r, *r["bindingConditions"]) for r in waiting]
            self.see(merged(stored, {"status": {"devices": reports}}))


def _features(claim):
    """Return the names of what an allocation exercises."""
    spec, allocation = claim["spec"]["devices"], allocation_of(claim) or {}
    results, text = results_of(allocation), json.dumps(spec)
    selector = json.dumps(allocation.get("nodeSelector"))
    features = {
        "any": True,
        "a template": "ownerReferences" in claim["metadata"]
        and "annotations" not in claim["metadata"],
        "extended resources": "annotations" in claim["metadata"],
        "All": any(r.get("exactly", {}).get("allocationMode") == "All" for r in spec["requests"]),
        "a later alternative": any(r["request"].endswith(("/s1", "/s2")) for r in results),
        "a partition": any("g-" in result["device"] for result in results),
        "config": allocation.get("devices", {}).get("config"),
        "several nodes": "metadata.name" not in selector,
        **{name: name in text for name in ("matchAttribute", "distinctAttribute")},
        **{
            name: any(result.get(name) for result in results)
            for name in ("adminAccess", "tolerations", "shareID", "bindingConditions")
        },
    }
    return (name for name, present in features.items() if present)
