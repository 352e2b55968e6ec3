"""Shorthands for the claims of a real API server."""

import json

from testkit import devices as d


def add_with_spaces(cluster, manifest):
    """Create an object as Python's clients do. Opaque parameters are stored with the spaces."""
    path = cluster.path(manifest["kind"], namespace=manifest["metadata"].get("namespace"))
    cluster.request("POST", path, json.dumps(manifest).encode())


def status_of(cluster, claim, namespace="default"):
    return cluster.get("ResourceClaim", claim, namespace)["status"]


def results(cluster, claim, namespace="default"):
    """The results of a claim's allocation, if it has one."""
    allocation = status_of(cluster, claim, namespace).get("allocation")
    return allocation["devices"]["results"] if allocation else []


def devices(cluster, claim, namespace="default"):
    return [each["device"] for each in results(cluster, claim, namespace)]


def consumers(cluster, claim):
    return sorted(each["name"] for each in status_of(cluster, claim).get("reservedFor", ()))


def attaching_slice(node):
    """A slice of one device, whose pod waits for the condition `Attached`."""
    return d.resource_slice(node, d.gpu(node, 0, binding=("Attached", "Failed")))


def report(cluster, claim, condition):
    """Do as a driver does once it has attached a claim's one device, or has failed to."""
    [result] = results(cluster, claim)
    since = {"reason": condition, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    device = {key: result[key] for key in ("driver", "pool", "device")}
    device["conditions"] = [{"type": condition, "status": "True", **since}]
    cluster.patch_status("ResourceClaim", claim, {"devices": [device]})
