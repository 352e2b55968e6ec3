"""A cluster that keeps changing."""

import itertools
from collections import defaultdict

from testkit.generate import containers, nodes, pods, workloads
from testkit.generate import vocabulary as v
from testkit.generate.changes import Change, merged, patched, replacing
from testkit.generate.dice import Dice

_PODS_PER_NODE = 3
_WORKLOAD_NAMES = ("first", "second")


class World:
    """Every method returns the changes that it made, in order, each valid after the last.

    Pods are placed without regard to any rule, as another scheduler might place them, so some
    nodes are overcommitted. The cluster hovers around `size` nodes.
    """

    def __init__(self, rng, size=16):
        self._dice = Dice(rng)
        self._size = size
        # Names come back, so a new node may inherit the pods of a deleted one.
        self._node_names = [f"node-{n}" for n in range(size + size // 2 + 1)]
        self._serial = itertools.count()
        self._objects = defaultdict(dict)

    def objects(self, kind):
        """The manifests of what exists now. Pods that wait to be scheduled are not among them."""
        return list(self._objects[kind].values())

    def found(self):
        """Create what must exist before any pod does."""
        manifests = [workloads.namespace(self._dice, name) for name in v.NAMESPACES]
        manifests += map(workloads.runtime_class, v.RUNTIME_CLASSES)
        return self._make(Change("create", manifest) for manifest in manifests)

    def populate(self):
        """Bring the cluster up to size."""
        steps = [] if self.objects("Namespace") else [self.found()]
        steps += [self._make(self._replace_workload()) for _ in range(12)]
        for _ in range(self._size - len(self.objects("Node"))):
            steps.append(self._make(self._add_node()))
        for _ in range(self._size * _PODS_PER_NODE - len(self.objects("Pod"))):
            steps.append(self._make(self._place_pod()))
        return list(itertools.chain.from_iterable(steps))

    def remove_all_nodes(self):
        """Their pods stay behind."""
        return self._make(Change("delete", node) for node in self.objects("Node"))

    def churn(self):
        """Let one thing happen. There may be nothing for it to happen to."""
        few_nodes = len(self.objects("Node")) < self._size
        few_pods = len(self.objects("Pod")) < self._size * _PODS_PER_NODE
        # Each event's weight, and the kind of object that it befalls.
        events = {
            (self._add_node, None): 4 if few_nodes else 1,
            (self._delete, "Node"): 1 if few_nodes else 4,
            (self._relabel_node, "Node"): 4,
            (self._retaint_node, "Node"): 3,
            (self._cordon_node, "Node"): 2,
            (self._resize_node, "Node"): 2,
            (self._change_images, "Node"): 1,
            (self._place_pod, None): 24 if few_pods else 8,
            (self._delete, "Pod"): 6 if few_pods else 16,
            (self._finish_pod, "Pod"): 3,
            (self._terminate_pod, "Pod"): 4,
            (self._relabel_pod, "Pod"): 6,
            (self._resize_pod, "Pod"): 4,
            (self._report_resize, "Pod"): 5,
            (self._relabel_namespace, "Namespace"): 3,
            (self._replace_workload, None): 4,
            (self._reselect_service, "Service"): 1,
        }
        return self._one_of(events)

    def pod(self, scheduler_name):
        """The manifest of a new pod that waits for that scheduler."""
        return merged(self._new_pod(placed=False), {"spec": {"schedulerName": scheduler_name}})

    def arrival(self, scheduler_name):
        """Create a waiting pod. The last of the changes leaves it ready to be scheduled."""
        pod = self.pod(scheduler_name)
        constraints = pod["spec"].get("topologySpreadConstraints", ())
        if not self._dice.chance(
            0.5 if any(c.get("matchLabelKeys") for c in constraints) else 0.03
        ):
            return [Change("create", pod)]
        # Behind a gate, its labels can part from those that `matchLabelKeys` saw at creation.
        gated = merged(pod, {"spec": {"schedulingGates": [{"name": "example.com/wait"}]}})
        release = _relabelling(pod, v.draw(self._dice, v.POD_LABELS))
        release["spec"] = {"schedulingGates": None}
        return [Change("create", gated), patched(gated, release)]

    def _one_of(self, events):
        event, kind = self._dice.weighted(events)
        if kind is None:
            return self._make(event())
        victims = self.objects(kind)
        return self._make(event(self._dice.pick(victims))) if victims else []

    def _make(self, changes):
        changes = list(changes)
        for change in changes:
            metadata = change.manifest["metadata"]
            key = metadata.get("namespace"), metadata["name"]
            if change.gone:
                del self._objects[change.kind][key]
            else:
                self._objects[change.kind][key] = change.manifest
        return changes

    def _delete(self, manifest):
        yield Change("delete", manifest)

    def _live_node_names(self):
        return [node["metadata"]["name"] for node in self.objects("Node")]

    def _add_node(self):
        live = self._live_node_names()
        if free := [name for name in self._node_names if name not in live]:
            yield Change("create", nodes.node(self._dice, self._dice.pick(free)))

    def _relabel_node(self, node):
        yield patched(node, _relabelling(node, nodes.labels(self._dice, node["metadata"]["name"])))

    def _retaint_node(self, node):
        yield patched(node, {"spec": {"taints": nodes.taints(self._dice)}})

    def _cordon_node(self, node):
        cordoned = [n for n in self.objects("Node") if n["spec"]["unschedulable"]]
        if len(cordoned) > self._size // 10:
            node = self._dice.pick(cordoned)
        yield patched(node, {"spec": {"unschedulable": not node["spec"]["unschedulable"]}})

    def _resize_node(self, node):
        amounts = replacing(node["status"]["allocatable"], nodes.allocatable(self._dice))
        yield patched(node, {"status": {"capacity": amounts, "allocatable": amounts}}, "status")

    def _change_images(self, node):
        yield patched(node, {"status": {"images": nodes.images(self._dice)}}, "status")

    def _new_pod(self, *, placed):
        controllers = [c for kind in workloads.CONTROLLERS for c in self.objects(kind)]
        name = f"pod-{next(self._serial)}"
        return pods.pod(self._dice, name, self._live_node_names(), controllers, placed=placed)

    def _place_pod(self):
        live = self._live_node_names()
        node_name = self._dice.pick(
            self._node_names if not live or self._dice.chance(0.05) else live
        )
        pod = merged(self._new_pod(placed=True), {"spec": {"nodeName": node_name}})
        yield Change("create", pod)
        if self._dice.chance(0.15):
            yield from self._report_resize(pod)

    def _finish_pod(self, pod):
        phase = self._dice.pick(("Succeeded", "Failed"))
        yield patched(pod, {"status": {"phase": phase}}, "status")

    def _terminate_pod(self, pod):
        deleted = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
        yield Change("terminate", merged(pod, deleted))

    def _relabel_pod(self, pod):
        yield patched(pod, _relabelling(pod, v.draw(self._dice, v.POD_LABELS)))

    def _resize_pod(self, pod):
        if spec := containers.resized(self._dice, pod["spec"]):
            yield patched(pod, {"spec": spec}, "resize")

    def _report_resize(self, pod):
        yield patched(pod, {"status": containers.resize_status(self._dice, pod["spec"])}, "status")

    def _relabel_namespace(self, namespace):
        labels = workloads.namespace_labels(self._dice, namespace["metadata"]["name"])
        yield patched(namespace, _relabelling(namespace, labels))

    def _replace_workload(self):
        """Create, delete or recreate one. Most controllers' selectors cannot be changed."""
        dice = self._dice
        kind = dice.weighted({"Service": 2} | dict.fromkeys(workloads.CONTROLLERS, 1))
        key = dice.weighted(v.NAMESPACES), dice.pick(_WORKLOAD_NAMES)
        if old := self._objects[kind].get(key):
            yield Change("delete", old)
            if dice.chance(0.5):
                return
        if kind == "Service":
            yield Change("create", workloads.service(dice, *key))
        else:
            yield Change("create", workloads.controller(dice, kind, *key))

    def _reselect_service(self, service):
        selector = replacing(service["spec"].get("selector", {}), workloads.label_set(self._dice))
        yield patched(service, {"spec": {"selector": selector}})


def _relabelling(manifest, labels):
    return {"metadata": {"labels": replacing(manifest["metadata"]["labels"], labels)}}
