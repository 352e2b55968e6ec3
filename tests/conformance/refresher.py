"""Neutralising two faults of kube-scheduler's cache, which Berth does not copy.

It copies an image's number of holders into its view of a node only when that node changes. And it
keeps a node's host ports as a set, so when two pods hold one port and either leaves, the port
looks free. An update that changes nothing of note makes it read the object afresh.
"""

import itertools

from testkit.generate.changes import Change, patched


class Refresher:
    def __init__(self):
        self._serial = itertools.count()
        self._nodes = {}
        self._pods = {}
        self._recounted_images = set()
        self._released_ports = set()

    def see(self, stored, gone):
        """Take note of a change to the cluster."""
        if stored["kind"] == "Node":
            name = stored["metadata"]["name"]
            before = _images(self._nodes.pop(name)) if name in self._nodes else set()
            self._recounted_images |= before ^ (set() if gone else _images(stored))
            if not gone:
                self._nodes[name] = stored
        elif stored["kind"] == "Pod":
            uid = stored["metadata"]["uid"]
            self._pods[uid] = stored, _ports(stored, [stored["spec"]["nodeName"]])
            if gone:
                self._released_ports |= self._pods.pop(uid)[1]

    def see_visit(self, pod, node_names):
        """Take note of a pod that was bound to one of these nodes, and deleted."""
        self._released_ports |= _ports(pod, node_names)

    def touches(self):
        """The updates that have become necessary since the last call."""
        stale = [node for node in self._nodes.values() if _images(node) & self._recounted_images]
        stale += [pod for pod, ports in self._pods.values() if ports & self._released_ports]
        self._recounted_images.clear()
        self._released_ports.clear()
        patch = {"metadata": {"annotations": {"example.com/touch": str(next(self._serial))}}}
        return [patched(manifest, patch) for manifest in stale]


def _images(node):
    return {name for image in node["status"].get("images", ()) for name in image["names"]}


def _ports(pod, node_names):
    return set(itertools.product(node_names, Change("create", pod).record().spec.host_ports))
