"""Simulations from files, as the command runs them."""

import json
from collections import Counter

from scheduler.config.load import parse_configuration
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.simulate.simulation import simulate
from scheduler.simulate.whatifs import WhatIfs
from scheduler.snapshot.view import Policy
from testkit import manifests as m
from testkit.engine import HEADER


def write(path, manifests):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests)}))
    return path


def run(folder, cluster, files=(), config=None, schedulers=None, **what_ifs):
    """`add_nodes` and `like` are lists, or the values of a single pair."""
    for flag in what_ifs.keys() & {"add_nodes", "like"}:
        given = what_ifs[flag]
        what_ifs[flag] = given if isinstance(given, list) else [given] * (given is not None)
    policy = Policy(parse_configuration(config and HEADER | config), "a test")
    snapshot = read_cluster([write(folder / "cluster.json", cluster)])
    manifests = read_manifests([write(folder / "files.json", files)]) if files else []
    return simulate(snapshot, policy, manifests, WhatIfs.parse(**what_ifs), schedulers=schedulers)


def nodes_of(outcome):
    return {pod["name"]: pod["node"] for pod in outcome.as_json()["pods"]}


def messages_of(outcome):
    return {pod["name"]: pod["message"] for pod in outcome.as_json()["pods"]}


def tally(outcome, owner):
    """How many of an owner's pods each node has. None stands for Pending."""
    return Counter(p.pod.node_name or None for p in outcome.placements if p.owner.name == owner)


def daemon_set(name, **template):
    manifest = m.deployment(name, **template) | {"kind": "DaemonSet"}
    del manifest["spec"]["replicas"]
    return manifest


def cron_job(name, completions=1, **template):
    job = m.job(name, completions, **template)
    spec = {"schedule": "0 2 * * *", "jobTemplate": {"spec": job["spec"]}}
    return job | {"kind": "CronJob", "spec": spec}


def quota(name, hard, *, namespace="default", **spec):
    metadata = {"name": name, "namespace": namespace}
    spec = {"hard": {key: str(most) for key, most in hard.items()}, **spec}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}


def rows_of(outcome):
    """By name, each workload's pods placed and wanted, and whether it is fine."""
    return {each.ref.name: (each.placed, each.wanted, each.fine) for each in outcome.workloads}


def with_spec(workload, **fields):
    return workload | {"spec": workload["spec"] | fields}


def running(workload, *nodes):
    """A workload as a cluster holds it, with a pod on each of `nodes`. None is a Pending one."""
    name, template = workload["metadata"]["name"], workload["spec"]["template"]
    objects, labels = [workload], template["metadata"]["labels"]
    if workload["kind"] == "Deployment":
        labels = labels | {"pod-template-hash": "old"}
        child = m.replica_set(f"{name}-old", len(nodes), labels=labels)
        child["metadata"] |= m.owned_by(workload)
        objects.append(child)
    owned = m.owned_by(objects[-1])
    for index, node in enumerate(nodes):
        pod = m.pod(f"{name}-{index}", labels=labels, metadata=owned)
        objects.append(pod | {"spec": template["spec"] | ({"nodeName": node} if node else {})})
    return objects
