"""`explain`, `simulate` and the engine give one verdict on generated pods, in a busy cluster."""

import math
from collections import Counter
from datetime import UTC, datetime
from itertools import count
from random import Random

from scheduler.engine.instructions import Bind, Evict, EvictGang, MarkUnschedulable
from testkit import manifests as m
from testkit import queues as q
from testkit import simulation as s
from testkit.engine import Rig
from testkit.generate.changes import merged

OTHER = "default-scheduler"
CLASSES = {"low": 0, "normal": 10, "high": 100}
#: The rare ones have a gang that fits once victims have gone, and a reservation beside a nominee.
SEEDS = (*range(180), 1653, 2153)
TEAMS = ("red", "green", "blue")
TAINT = m.taint("pool", "training")


class Running:
    """An engine with the API server's part played around it, so that it leaves a snapshot."""

    def __init__(self, objects):
        self.rig, self.pods = Rig(), {}
        self.rig.now = 1e9
        self.others = [each for each in objects if each["kind"] != "Pod"]
        self._has_queues = any(each["kind"] == "Queue" for each in objects)
        self._starts = count(999_000_000)
        self.rig.update(*(each for each in self.others if each["kind"] in ("Node", "Queue")))
        self.create(each for each in objects if each["kind"] == "Pod")

    def create(self, pods):
        for pod in pods:
            spec = {"priority": CLASSES[pod["spec"]["priorityClassName"]]}
            self._store(merged(pod, {"metadata": {"creationTimestamp": self._now()}, "spec": spec}))

    def play(self, seconds, *, victims_go):
        for _ in range(seconds):
            self.rig.now += 1
            for name, pod in list(self.pods.items()):
                if victims_go and "deletionTimestamp" in pod["metadata"]:
                    self.rig.delete(self.pods.pop(name))
            for instruction in self.rig.engine.step(math.inf):
                self._carry_out(instruction)

    def snapshot(self):
        return [*self.others, *self.pods.values()]

    def _carry_out(self, instruction):
        match instruction:
            case Bind(pod, node):
                self.rig.engine.bound(pod.uid, node)
                status = {"phase": "Running", "conditions": None, "nominatedNodeName": None}
                self._change(pod, {"spec": {"nodeName": node}, "status": status})
            case MarkUnschedulable(pod, reason, message, nominated_node=node, crash=None):
                said = {"type": "PodScheduled", "status": "False", "reason": reason}
                status = {"conditions": [said | {"message": message}], "nominatedNodeName": node}
                self._change(pod, {"status": status})
            case Evict(_, victims) | EvictGang(victims):
                mark = {"type": "DisruptionTarget", "status": "True"}
                status = {"conditions": [mark | {"reason": "PreemptionByScheduler"}]}
                for victim in victims:
                    going = {"deletionTimestamp": self._now(600)}
                    self._change(victim, {"metadata": going, "status": status})
            case _:
                raise AssertionError(instruction)

    def _change(self, pod, patch):
        self._store(merged(self.pods[pod.name], patch))

    def _store(self, pod):
        if self._has_queues and "nodeName" in pod["spec"]:
            # Or else UIDs decide which pods are covered, and the rig's are not a file's.
            pod = merged({"status": {"startTime": q.timestamp(next(self._starts))}}, pod)
        self.pods[pod["metadata"]["name"]] = pod
        self.rig.update(pod)

    def _now(self, later=0):
        return datetime.fromtimestamp(self.rig.now + later, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def wishes(rng, *gpus):
    return {
        "gpu": rng.choice(gpus),
        "priorityClassName": rng.choice(["low", "normal", "normal", "high"]),
        "tolerations": [m.toleration("pool", "training")] * (rng.random() < 0.8),
        "nodeSelector": {m.ZONE: rng.choice("ab")} if rng.random() < 0.2 else None,
    }


def members(name, size, **spec):
    labels = m.member_of(name, size) if size > 1 else {}
    return [m.pod(f"{name}-{n}", labels=labels, **spec) for n in range(size)]


def busy_cluster(seed):
    """Some pods have waited long enough to reserve, and others wait for their victims to go."""
    rng = Random(seed)
    objects = [m.priority_class(name, value) for name, value in CLASSES.items()]
    for n in range(rng.randint(2, 5)):
        name, free = f"n{n}", 4
        objects.append(m.node(name, gpu=4, zone="ab"[n % 2], taints=[TAINT] * (n > 2)))
        while (gpu := rng.randint(1, 3)) <= free and rng.random() < 0.8:
            free -= gpu
            spec = wishes(rng, gpu) | {"scheduler": rng.choice(["berth", OTHER])}
            ends = rng.choice(["Never", "Never", "Always"])
            objects.append(m.pod(f"on-{name}-{free}", node=name, restartPolicy=ends, **spec))
        if free and rng.random() < 0.2:
            spec = wishes(rng, free) | {"nodeSelector": {m.HOSTNAME: name}, "scheduler": OTHER}
            spec |= {"tolerations": [m.toleration()], "priorityClassName": "high"}
            objects.append(m.pod(f"theirs-{n}", status={"nominatedNodeName": name}, **spec))
    cluster = Running(objects)
    cluster.create(members("old", rng.randint(1, 3), **wishes(rng, 3, 4, 4)))
    cluster.play(3, victims_go=True)
    cluster.rig.now += cluster.rig.configuration.profiles[0].gang_args.reserve_after
    cluster.play(3, victims_go=True)
    cluster.create(members("new", rng.randint(1, 2), **wishes(rng, 1, 2, 4)))
    cluster.play(35, victims_go=False)
    return cluster


def test_the_three_agree(explain, tmp_path):
    seen = Counter()
    for seed in SEEDS:
        cluster, rng = busy_cluster(seed), Random(f"probe {seed}")
        snapshot, size, spec = cluster.snapshot(), rng.choice([1, 1, 2, 3]), wishes(rng, 1, 1, 2, 4)
        gang = size > 1 and rng.random() < 0.6
        labels = m.member_of("probe", size) if gang else {"app": "probe"}
        file = [m.replica_set("probe", size, labels=labels, **spec)]

        answer = explain(snapshot, "-o json", file=file)
        simulated = s.rows_of(s.run(tmp_path, snapshot, file))["probe"]
        pods = [m.pod(f"probe-{n}", labels=labels, **spec) for n in range(size)]
        cluster.create(pods)
        cluster.play(45, victims_go=True)
        placed = [cluster.pods.get(f"probe-{n}", {"spec": {}})["spec"] for n in range(size)]
        whole = all("nodeName" in each for each in placed)

        assert (answer.status == 0, simulated[2]) == (whole, whole), (seed, answer.json["cause"])
        seen[answer.json["verdict"], gang] += 1
        for pod in (each for each in snapshot if each["kind"] == "Pod"):
            if pod.get("status", {}).get("nominatedNodeName"):
                seen["nominated by", pod["spec"]["schedulerName"]] += 1

    verdicts = ("Fits", "Preempts", "DoesNotFit", "Reserved")
    kinds = {(verdict, gang) for verdict in verdicts for gang in (False, True)}
    assert set(seen) == kinds | {("nominated by", "berth"), ("nominated by", OTHER)}


def shared_cluster(seed):
    """Like `busy_cluster`, with three teams, pools, and pods in no team or of another scheduler."""
    rng = Random(f"shared {seed}")
    objects = [m.priority_class(name, value) for name, value in CLASSES.items()]
    for team in TEAMS:
        pools = rng.choice([[None], [None], [{m.ZONE: "a"}, None]])
        figures = ((rng.choice([None, 2, 4, 6]), rng.choice([None, None, 4, 6])) for _ in pools)
        quotas = [q.quota(*each, nodes=nodes) for each, nodes in zip(figures, pools, strict=True)]
        objects.append(q.queue(team, quotas=quotas))
    for n in range(rng.randint(2, 4)):
        name, free = f"n{n}", 4
        objects.append(m.node(name, gpu=4, zone="ab"[n % 2]))
        while (gpu := rng.randint(1, 2)) <= free and rng.random() < 0.93:
            free -= gpu
            spec = wishes(rng, gpu) | {"scheduler": rng.choice(["berth"] * 6 + [OTHER])}
            spec |= {"namespace": rng.choice([*TEAMS, *TEAMS[:1] * 3, "default"])}
            objects.append(m.pod(f"on-{name}-{free}", node=name, restartPolicy="Never", **spec))
    cluster = Running(objects)
    cluster.create(members("old", rng.randint(1, 2), namespace=rng.choice(TEAMS), **wishes(rng, 3)))
    cluster.play(3, victims_go=True)
    cluster.rig.now += cluster.rig.configuration.profiles[0].gang_args.reserve_after
    cluster.play(3, victims_go=True)
    for name in ("new", "newer"):
        spec = wishes(rng, 1, 2, 4) | {"namespace": rng.choice(TEAMS)}
        cluster.create(members(name, rng.randint(1, 2), **spec))
        cluster.play(12, victims_go=rng.random() < 0.6)
    return cluster


def reason_of(pod):
    return next((each["reason"] for each in pod.get("status", {}).get("conditions", ())), None)


def test_the_three_agree_under_queues(explain, tmp_path):
    seen = Counter()
    for seed in (*range(60), 113, 175, 198):
        cluster, rng = shared_cluster(seed), Random(f"probe {seed}")
        snapshot, size = cluster.snapshot(), rng.choice([1, 1, 2])
        spec = wishes(rng, 1, 1, 2, 4) | {"namespace": rng.choice(TEAMS)}
        labels = m.member_of("probe", size) if size > 1 else {"app": "probe"}
        file = [m.replica_set("probe", size, labels=labels, **spec)]

        for cause in explain(snapshot, "-A -o json").json["explanations"]:
            for pod in (cluster.pods[each["name"]] for each in (cause["pod"], *cause["alike"])):
                if not pod["status"].get("nominatedNodeName"):
                    waits = reason_of(pod) == "WaitingForQuota"
                    assert (cause["verdict"] == "WaitingForQuota") == waits, (seed, cause["cause"])
                    seen["waiting", waits] += 1

        answer = explain(snapshot, "-o json", file=file)
        outcome = s.run(tmp_path, snapshot, file)
        cluster.create(m.pod(f"probe-{n}", labels=labels, **spec) for n in range(size))
        cluster.play(45, victims_go=True)
        probes = [cluster.pods.get(f"probe-{n}", {"spec": {}}) for n in range(size)]
        whole = all("nodeName" in each["spec"] for each in probes)
        waits = any(reason_of(each) == "WaitingForQuota" for each in probes)

        (row,), verdict = outcome.workloads, answer.json["verdict"]
        assert (answer.status == 0, row.fine) == (whole, whole), (seed, answer.json["cause"])
        assert row.past_limit == waits, (seed, row.message)
        # `explain` tells of the present, in which terminating pods count towards a limit.
        if not any("deletionTimestamp" in each["metadata"] for each in snapshot):
            assert (verdict == "WaitingForQuota") == waits, (seed, verdict)
        if waits:
            assert not any("node" in fix["summary"].split(".")[0] for fix in answer.json["fixes"])
        reclaims = any(each.get("reclaimed") for each in answer.json["victims"])
        seen["Reclaims" if reclaims else verdict, size > 1] += 1

    verdicts = ("Fits", "Preempts", "Reclaims", "DoesNotFit", "WaitingForQuota", "waiting")
    assert set(seen) >= {(verdict, either) for verdict in verdicts for either in (False, True)}


def test_a_reservation_holds_back_berths_pods_and_not_another_schedulers(explain, tmp_path):
    low = {"priorityClassName": "low"}
    busy = [m.pod(f"on-{n}", node=n, gpu=1, restartPolicy="Never", **low) for n in "ab"]
    nodes = [m.node(name, gpu=4) for name in "ab"]
    cluster = Running(
        [m.priority_class("low", 0), *nodes, *busy, *members("wide", 2, gpu=4, **low)]
    )
    cluster.rig.now += cluster.rig.configuration.profiles[0].gang_args.reserve_after
    cluster.play(2, victims_go=False)

    for scheduler, verdict in (("berth", "Reserved"), (OTHER, "Fits")):
        file = [m.pod("small", gpu=1, scheduler=scheduler)]
        answer = explain(cluster.snapshot(), "-o json", file=file).json
        outcome = s.run(tmp_path, cluster.snapshot(), file)
        assert (answer["verdict"], outcome.fine) == (verdict, verdict == "Fits")
        told = "the gang default/wide holds a, b, where 6 accelerators idle"
        assert told in answer["cause"] or verdict == "Fits"
        assert any(told in note for note in outcome.notes) or verdict == "Fits"
        assert told in outcome.placements[0].hint or verdict == "Fits"
