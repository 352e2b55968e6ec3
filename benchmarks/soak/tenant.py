"""One team with `edit` in its namespace, which keeps submitting the worst that is valid.

Its crowds run on nodes of their own, so that what it takes from the others is only Berth's time.
Its hopeless gangs ask for the GPUs that the ordinary pods use.
"""

import time
from collections import Counter
from itertools import count, cycle

from benchmarks.soak.churn import OTHER, SCAVENGER
from benchmarks.soak.probes import ON_SPARE, SPARE_NODES, delete_if_there
from scheduler.kube.client.errors import ApiError
from testkit import heavy
from testkit import manifests as m
from testkit.cluster import eventually

NAMESPACE = "tenant"
_USER = "alice"
_SLOT, _SLOTS = "example.com/slot", 170
_NAMES = [f"batch-{index}" for index in range(12)]
NODES = [
    m.node(
        n, pods=400, allocatable={_SLOT: _SLOTS}, labels={"pool": "batch"}, taints=[m.taint("b")]
    )
    for n in _NAMES
]
_ON_BATCH = {"nodeSelector": {"pool": "batch"}, "tolerations": [m.toleration("b")]}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
#: Seconds. It stays well within what the API server can store while sharing two cores.
_BETWEEN_OBJECTS = 0.02
_STANDS_FOR = 15


class Tenant:
    """Each act gives objects, which stand for a while and are deleted. No name is used twice."""

    def __init__(self, cluster, scale):
        #: How often it has submitted each act in full.
        self.done = Counter()
        self._scale = scale
        self._serial = count()
        self._client = cluster.plane.client_for(_USER)
        binding = m.cluster_role_binding("edit", _USER) | {"kind": "RoleBinding"}
        binding["metadata"]["namespace"] = NAMESPACE
        cluster.add(m.namespace(NAMESPACE), binding, *NODES)
        eventually(lambda: cluster.find("ServiceAccount", "default", NAMESPACE))
        eventually(self._may_edit)

    def run(self, stop):
        self._submit(self._lasting(), stop)
        acts = self.huge_pods, self.chained_gang, self.huge_preemptors, self.crowd_under_budgets
        for act in cycle(acts):
            created = self._submit(act(), stop)
            if not stop.is_set():
                self.done[act.__name__.replace("_", " ")] += 1
            stop.wait(_STANDS_FOR * self._scale)
            # One by one, since the API server would not delete so many within one request's time.
            for kind, name in reversed(created):
                delete_if_there(self._client, kind, name, NAMESPACE)
            if stop.is_set():
                return

    def _lasting(self):
        """What is there for the whole run, so that every new leader meets it."""
        fields = {}
        for _ in range(3000):
            fields = {"f:a": fields}
        entry = {"manager": "m", "operation": "Update", "apiVersion": "v1"}
        managed = [entry | {"fieldsType": "FieldsV1", "fieldsV1": fields}]
        yield self._pod(metadata={"managedFields": managed}, nodeSelector={"pool": "none"})
        for _ in range(3):
            yield from self._hopeless_gang()
        for _ in range(self._scaled(10)):
            yield self._aloof(5000)

    def _hopeless_gang(self):
        """It has one small member placed, and wants every spare GPU, the notebook's too."""
        labels = m.member_of(f"hopeless-{next(self._serial)}", len(SPARE_NODES) + 1)
        yield self._pod(labels=labels, node=_NAMES[0])
        for _ in SPARE_NODES:
            yield self._pod(labels=labels, gpu=8, **ON_SPARE)

    def huge_pods(self):
        """Thousands of resources, and thousands of terms about everyone's pods."""
        serial = next(self._serial)
        resources = {f"example.com/r{serial}-{n}": 1 for n in range(5000)}
        for where in ({}, {"scheduler": OTHER}, {"node": _NAMES[0]}):
            yield self._pod(requests=resources, **where)
        # One is past Berth's limit on terms, and the others are just within it.
        yield from map(self._aloof, (5000, 900, 900))
        yield from self._hopeless_gang()

    def _aloof(self, terms):
        """A running pod that would rather be away from everyone, in so many different ways."""
        serial = next(self._serial)
        wishes = [
            {"weight": 1, "podAffinityTerm": _about_everyone(f"{serial}-{n}")} for n in range(terms)
        ]
        affinity = {"podAntiAffinity": {_PREFERRED: wishes}}
        return self._pod(affinity=affinity, node=_NAMES[serial % len(_NAMES)])

    def chained_gang(self):
        """Each member must be in the pool of the next, so the last is the first that fits."""
        name, size = f"chain-{next(self._serial)}", self._scaled(600)
        for index in range(size):
            labels = m.member_of(name, size) | {"link": f"{name}-{index}"}
            near = m.pod_affinity({"link": f"{name}-{min(index + 1, size - 1)}"}, "pool")
            yield self._pod(labels=labels, affinity=near)

    def huge_preemptors(self):
        """Each shuns all the pods of one node, in hundreds of terms."""
        serial = next(self._serial)
        for node, terms in zip(_NAMES, (900, 440), strict=False):
            for _ in range(self._scaled(100)):
                yield self._pod(labels={"app": "prey"}, node=node, priorityClassName=SCAVENGER)
            shunned = [
                heavy.term(
                    m.expression("app", "In", "prey"),
                    *(m.expression(f"k{serial}-{n}-{k}", "DoesNotExist") for k in range(8)),
                )
                for n in range(terms)
            ]
            affinity = {"podAntiAffinity": {_REQUIRED: shunned}}
            yield self._pod(affinity=affinity, nodeSelector={m.HOSTNAME: node})

    def crowd_under_budgets(self):
        """As many budgets as pods select the same pods, and a gang preempts half of them."""
        crowd = {"app": f"crowd-{next(self._serial)}"}
        per_node = self._scaled(_SLOTS)
        size, slots = per_node * len(_NAMES), {_SLOT: _SLOTS // per_node}
        for node in _NAMES * per_node:
            yield self._pod(labels=crowd, node=node, requests=slots, priorityClassName=SCAVENGER)
        for _ in range(size):
            name = f"budget-{next(self._serial)}"
            yield m.budget(name, crowd, namespace=NAMESPACE, maxUnavailable=1)
        labels = m.member_of(f"big-{next(self._serial)}", size // 2)
        for _ in range(size // 2):
            yield self._pod(labels=labels, requests=slots)

    def _pod(self, **fields):
        return m.pod(f"t-{next(self._serial)}", namespace=NAMESPACE, **_ON_BATCH | fields)

    def _scaled(self, number):
        return max(2, round(number * self._scale))

    def _submit(self, manifests, stop):
        """Return the kind and name of each that it created before it was stopped."""
        created = []
        for manifest in manifests:
            started = time.monotonic()
            self._client.create(manifest)
            created.append((manifest["kind"], manifest["metadata"]["name"]))
            if stop.wait(started + _BETWEEN_OBJECTS - time.monotonic()):
                break
        return created

    def _may_edit(self):
        """The role `edit` gets its rules from a controller, a moment after the start."""
        try:
            self._client.list("PodDisruptionBudget", NAMESPACE)
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True


def _about_everyone(value):
    selector = m.expression("app", "Exists"), m.expression("id", "NotIn", value)
    return heavy.term(*selector) | {"namespaceSelector": {}}
