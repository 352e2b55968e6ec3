"""A full cluster, whose pods have volumes, priorities and disruption budgets."""

import itertools
from datetime import UTC, datetime, timedelta

from testkit import volumes as build
from testkit.generate import contention, storage
from testkit.generate import vocabulary as v
from testkit.generate.changes import Change, merged, patched, replacing
from testkit.generate.world import World

CLAIM, VOLUME, BUDGET = "PersistentVolumeClaim", "PersistentVolume", "PodDisruptionBudget"
#: Profiles, each with the plugin that it lacks. One plugin's reasons hide some of another's.
LACKING = {"no-binding": "VolumeBinding", "no-zone": "VolumeZone"}

_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
# The oldest go when there are more than this.
_MOST = {CLAIM: 40, VOLUME: 45, "CSIStorageCapacity": 5, "VolumeAttachment": 6, BUDGET: 4}
_SOUND_CLAIMS = {"bound": 10, "waiting": 7, "set aside": 2, "provisioning": 1.5}
_UNBOUND = ("immediate", "no class", "unknown class", "half bound")
_FLAWS = dict.fromkeys(_UNBOUND, 1) | {"dangling": 4, "lost": 2, "deleted": 2}


def configuration():
    profiles = [
        {"schedulerName": name, "plugins": {"multiPoint": {"disabled": [{"name": plugin}]}}}
        for name, plugin in LACKING.items()
    ]
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "berth"}, *profiles],
    }


class StatefulWorld(World):
    """It leaves kube-scheduler nothing to decide by chance, except among equal scores.

    No two volumes have the same size, and no two pods of one priority the same start time, or none.
    The API server must take a pod's priority as given, and add no finalizers.
    """

    def __init__(self, rng, size=8):
        super().__init__(rng, size)
        #: Names of claims that would stop any pod that used them.
        self._flawed = set()

    def populate(self):
        steps = [] if self.objects("Namespace") else [self.found()]
        steps += [self._make(self._replace_class(name)) for name in storage.CLASSES]
        steps += [self._make(self._replace_driver(name)) for name in storage.DRIVERS]
        for event, times in (
            (self._add_node, self._size - len(self.objects("Node"))),
            (self._add_free_volume, 10),
            (self._add_claim, 16),
            (self._add_capacity, 4),
            (self._add_attachment, 4),
            (self._place_pod, self._size * 5),
            (self._add_budget, 3),
        ):
            steps += [self._make(event()) for _ in range(times)]
        return list(itertools.chain.from_iterable(steps))

    def churn(self):
        few_nodes = len(self.objects("Node")) < self._size
        events = {
            (self._add_node, None): 4 if few_nodes else 0,
            (self._remove_node, "Node"): 0 if few_nodes else 1.5,
            (self._relabel_node, "Node"): 1,
            (self._replace_csi_node, "Node"): 3,
            (self._place_pod, None): 14,
            (self._replace_pod, "Pod"): 14,
            (self._terminate_pod, "Pod"): 1,
            (self._finish_terminating, None): 6,
            (self._relabel_pod, "Pod"): 2,
            (self._start_pod, "Pod"): 2,
            (self._add_budget, None): 3,
            (self._report_budget, BUDGET): 3,
            (self._delete, BUDGET): 1,
            (self._add_free_volume, None): 5,
            (self._release_volume, VOLUME): 1,
            (self._delete, VOLUME): 1,
            (self._bind_claim, CLAIM): 3,
            (self._delete, CLAIM): 1,
            (self._add_capacity, None): 2,
            (self._add_attachment, None): 2,
            (self._delete, "VolumeAttachment"): 1,
            (self._replace_class, None): 3,
            (self._delete, "StorageClass"): 0.15,
            (self._replace_driver, None): 1.5,
            (self._delete, "CSIDriver"): 0.3,
        }
        return self._one_of(events) + self._make(self._tidy())

    def arrival(self, scheduler_name):
        """Create a waiting pod and any claims of its own. The last change makes it ready."""
        dice = self._dice
        pod = self.pod(scheduler_name)
        changes = []
        if dice.chance(0.25):
            changes = self._make(self._add_claim(pod["metadata"]["namespace"], flawed=0.4))
            self._mount(pod, changes[0].manifest["metadata"]["name"])
        elif dice.chance(0.02):
            self._mount(pod, "no-such-claim")
        if LACKING.get(scheduler_name) == "VolumeBinding" or not dice.chance(0.12):
            return [*changes, Change("create", pod)]
        # Its claim names it as the owner, so it comes first, and waits behind a gate.
        owner = dice.weighted({pod["metadata"]["uid"]: 6, "another-pod": 1.5, None: 1.5})
        claim = self._make(self._mount_ephemeral(pod, owner, flawed=0.5))
        gated = merged(pod, {"spec": {"schedulingGates": [{"name": "example.com/wait"}]}})
        release = patched(gated, {"spec": {"schedulingGates": None}})
        return [*changes, Change("create", gated), *claim, release]

    def _name(self, prefix):
        return f"{prefix}-{next(self._serial)}"

    def _names(self, kind):
        return [manifest["metadata"]["name"] for manifest in self.objects(kind)]

    def _tidy(self):
        for kind, most in _MOST.items():
            yield from (Change("delete", old) for old in self.objects(kind)[:-most])

    def _replace(self, manifest):
        if old := self._objects[manifest["kind"]].get((None, manifest["metadata"]["name"])):
            yield Change("delete", old)
        yield Change("create", manifest)

    def _add_node(self):
        live = self._live_node_names()
        name = self._dice.pick(name for name in self._node_names if name not in live)
        node = contention.node(self._dice, name)
        yield Change("create", node)
        if self._dice.chance(0.9):
            yield from self._replace_csi_node(node)

    def _remove_node(self, node):
        yield Change("delete", node)
        for pod in self._pods_on(node["metadata"]["name"])[1:]:
            yield Change("delete", pod)

    def _relabel_node(self, node):
        old = node["metadata"]
        labels = contention.node(self._dice, old["name"])["metadata"]["labels"]
        yield patched(node, {"metadata": {"labels": replacing(old["labels"], labels)}})

    def _replace_csi_node(self, node):
        return self._replace(storage.csi_node(self._dice, node["metadata"]["name"]))

    def _replace_class(self, name=None):
        name = name or self._dice.pick(storage.CLASSES)
        return self._replace(storage.storage_class(self._dice, name))

    def _replace_driver(self, name=None):
        name = name or self._dice.pick(storage.DRIVERS)
        return self._replace(storage.csi_driver(self._dice, name))

    def _add_capacity(self):
        room = storage.capacity(self._dice, self._name("room"), self._live_node_names())
        yield Change("create", room)

    def _add_attachment(self):
        dice = self._dice
        volume, node_name = dice.pick(self.objects(VOLUME)), dice.pick(self._live_node_names())
        yield Change("create", storage.attachment(dice, self._name("attached"), volume, node_name))

    def _volume_sizes(self):
        return [int(volume["spec"]["capacity"]["storage"]) for volume in self.objects(VOLUME)]

    def _new_volume(self):
        taken = set(self._volume_sizes())
        size = self._dice.pick(size for size in storage.SIZES if size not in taken)
        return storage.volume(self._dice, self._name("volume"), size, self._live_node_names())

    def _add_free_volume(self):
        return _created_with_status(self._new_volume())

    def _release_volume(self, volume):
        yield patched(volume, {"spec": {"claimRef": None}})

    def _add_claim(self, namespace=None, name=None, flawed=0.05, owners=()):
        dice = self._dice
        namespace, name = namespace or dice.weighted(v.NAMESPACES), name or self._name("claim")
        claim = storage.claim(dice, namespace, name, self._volume_sizes())
        claim["metadata"]["ownerReferences"] = list(owners)
        shape = dice.weighted(_FLAWS) if dice.chance(flawed) else dice.weighted(_SOUND_CLAIMS)
        if shape in _FLAWS:
            self._flawed.add(name)
        volume = self._new_volume()
        node = {build.SELECTED_NODE: dice.pick(self._live_node_names())}
        patches = {
            "bound": storage.binding(volume["metadata"]["name"]),
            "provisioning": {"metadata": {"annotations": node}},
            "immediate": {"spec": {"storageClassName": "eager"}},
            "no class": {"spec": {"storageClassName": None}},
            "unknown class": {"spec": {"storageClassName": "no-such-class"}},
            "half bound": {"spec": {"volumeName": volume["metadata"]["name"]}},
            "dangling": storage.binding("no-such-volume"),
            "lost": storage.binding("no-such-volume") | {"status": {"phase": "Lost"}},
            "deleted": {"metadata": {"finalizers": ["example.com/keep"]}},
        }
        claim = merged(claim, patches.get(shape, {}))
        yield from _created_with_status(claim)
        uid = claim["metadata"]["uid"]
        if shape == "deleted":
            yield from self._terminate_pod(claim)
        elif shape in ("bound", "half bound"):
            yield Change("create", _without_status(storage.set_aside(volume, claim, uid)))
        elif shape == "set aside":
            uid = dice.weighted({uid: 2, None: 2, "an-earlier-claim": 1})
            yield from _created_with_status(storage.set_aside(volume, claim, uid))

    def _bind_claim(self, claim):
        if "volumeName" not in claim["spec"]:
            volume = storage.set_aside(self._new_volume(), claim, claim["metadata"]["uid"])
            yield Change("create", _without_status(volume))
            yield patched(claim, storage.binding(volume["metadata"]["name"]))

    def _new_pod(self, *, placed):
        dice = self._dice
        name, small = self._name("pod"), not placed and dice.chance(0.5)
        pod = contention.pod(dice, name, self._live_node_names(), placed=placed, small=small)
        pod["spec"]["volumes"] = []
        claims = [c for c in self.objects(CLAIM) if self._may_use(pod, c, placed)]
        for claim in (
            dice.some(claims, 1, 2) if dice.chance(0.55 if placed or small else 0.1) else ()
        ):
            self._mount(pod, claim["metadata"]["name"])
        for _ in range(dice.weighted({0: 4 if placed or small else 20, 1: 2, 2: 1})):
            self._mount(pod, storage.inline_disk(dice))
        return pod

    def _may_use(self, pod, claim, placed):
        metadata = claim["metadata"]
        if metadata["namespace"] != pod["metadata"]["namespace"] or metadata["ownerReferences"]:
            return False
        if not placed:
            return metadata["name"] not in self._flawed
        if storage.EXCLUSIVE not in claim["spec"]["accessModes"]:
            return True
        sources = (source for other in self.objects("Pod") for source in other["spec"]["volumes"])
        use = {"claimName": metadata["name"]}
        return all(source.get("persistentVolumeClaim") != use for source in sources)

    def _mount(self, pod, source):
        """Return the volume's name."""
        volumes = pod["spec"]["volumes"]
        volumes.append(build.mounts(source)[0] | {"name": f"v{len(volumes)}"})
        return volumes[-1]["name"]

    def _mount_ephemeral(self, pod, owner_uid, flawed):
        """Return the changes that make its claim, which without an owner is never made."""
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        claim_name = f"{name}-{self._mount(pod, build.ephemeral())}"
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": owner_uid}
        owners = [owner | {"controller": True}]
        return self._add_claim(namespace, claim_name, flawed, owners) if owner_uid else ()

    def _pods_on(self, node_name):
        return [pod for pod in self.objects("Pod") if pod["spec"]["nodeName"] == node_name]

    def _spare_millicores(self, node):
        used = sum(map(contention.millicores, self._pods_on(node["metadata"]["name"])))
        return int(node["status"]["allocatable"]["cpu"]) * 1000 - used

    def _place_pod(self, node_name=None):
        """By default on the emptiest node, unless even that is full."""
        if node_name is None:
            node = max(self.objects("Node"), key=self._spare_millicores)
            if self._spare_millicores(node) < 1000:
                return
            node_name = node["metadata"]["name"]
        pod = self._new_pod(placed=True)
        pod["spec"]["nodeName"] = node_name
        if any(map(contention.host_ports, self._pods_on(node_name))):
            contention.host_ports(pod).clear()
        if self._is_pinned(pod) and self._dice.chance(0.9):
            # Berth tells pinned pods from others only at equal priority.
            pod["spec"]["priority"] += 1
        ephemeral = self._dice.chance(0.08)
        claim = self._mount_ephemeral(pod, pod["metadata"]["uid"], 0) if ephemeral else ()
        yield Change("create", pod)
        unstarted = (p["spec"]["priority"] for p in self.objects("Pod") if "status" not in p)
        if pod["spec"]["priority"] in unstarted or not self._dice.chance(0.2):
            yield from self._start_pod(pod)
        yield from claim

    def _is_pinned(self, pod):
        namespace, claims = pod["metadata"]["namespace"], self._objects[CLAIM]
        uses = filter(None, (each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]))
        names = {claims[namespace, use["claimName"]]["spec"].get("volumeName") for use in uses}
        volumes = (volume for volume in self.objects(VOLUME) if volume["metadata"]["name"] in names)
        return "ownerReferences" in pod["metadata"] or any(map(storage.is_local, volumes))

    def _replace_pod(self, pod):
        yield Change("delete", pod)
        node_name = pod["spec"]["nodeName"]
        node = self._objects["Node"].get((None, node_name))
        if node and self._spare_millicores(node) >= 0:
            yield from self._place_pod(node_name)

    def _finish_terminating(self):
        going = (pod for pod in self.objects("Pod") if "deletionTimestamp" in pod["metadata"])
        return (Change("delete", pod) for pod in going)

    def _start_pod(self, pod):
        if "status" not in pod:
            # Random in its leading digits, and unique in the rest.
            seconds = self._dice.between(0, 99) * 10**6 + next(self._serial)
            started = f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
            yield patched(pod, {"status": {"phase": "Running", "startTime": started}}, "status")

    def _add_budget(self):
        budget = contention.budget(self._dice, self._dice.weighted(v.NAMESPACES), self._name("pdb"))
        yield Change("create", budget)
        yield from self._report_budget(budget)

    def _report_budget(self, budget):
        status = contention.budget_status(self._dice, self._names("Pod"))
        old = budget.get("status", {}).get("disruptedPods", {})
        status["disruptedPods"] = replacing(old, status["disruptedPods"])
        yield patched(budget, {"status": status}, "status")


def _without_status(manifest):
    return merged(manifest, {"status": None})


def _created_with_status(manifest):
    """The API server drops the status of a new object."""
    yield Change("create", _without_status(manifest))
    if manifest.get("status"):
        yield patched(manifest, {"status": manifest["status"]}, "status")
