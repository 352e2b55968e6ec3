"""The real kube-scheduler, asked about one pod at a time."""

import copy
import json
from collections import defaultdict
from contextlib import closing, contextmanager

from scheduler.sandbox import binaries
from scheduler.sandbox.control_plane import ADMIN, ControlPlane
from testkit.reference import barrier
from testkit.reference.log import Log
from testkit.reference.verdict import Verdict
from testkit.sender import Sender

_A_DAY = 24 * 60 * 60


@contextmanager
def running_reference(configuration):
    """A control plane of its own, on which kube-scheduler runs with `configuration`'s profiles."""
    profiles = copy.deepcopy([*configuration["profiles"], barrier.PROFILE])
    for profile in profiles:
        # No preemption, and so nothing after the first sentence of a failure.
        profile.setdefault("plugins", {})["postFilter"] = {"disabled": [{"name": "*"}]}
    with (
        ControlPlane() as plane,
        kube_scheduler(plane, configuration | {"profiles": profiles}) as log,
    ):
        yield Reference(plane.client, log)


def kube_scheduler(plane, configuration, *, user=ADMIN, logging=(), gates_off=(), gates_on=()):
    """Start it, and return its log for a `with` block."""
    path = plane.directory / "kube-scheduler.json"
    path.write_text(json.dumps(configuration | _settings(plane.kubeconfig_for(user))))
    # Scores, and the entries that the barrier waits for.
    logging = ["schedule_one=10", "eventhandlers=4", "node_tree=2", *logging]
    # Otherwise an idle scheduler cuts a rejected pod's backoff short.
    gates_off = ["SchedulerPopFromBackoffQ", *gates_off]
    gates = [*(f"{gate}=false" for gate in gates_off), *(f"{gate}=true" for gate in gates_on)]
    command = [
        binaries.server("kube-scheduler"),
        f"--config={path}",
        "--secure-port=0",
        f"--vmodule={','.join(logging)}",
        f"--feature-gates={','.join(gates)}",
    ]
    return closing(Log(plane.spawn("kube-scheduler", command)))


def _settings(kubeconfig):
    return {
        "percentageOfNodesToScore": 100,
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 5000, "burst": 5000},
        # Each pod gets one attempt. A second could take room while another pod is judged.
        "podInitialBackoffSeconds": _A_DAY,
        "podMaxBackoffSeconds": _A_DAY,
    }


class Reference:
    #: Objects of its own that bear on verdicts, as stored.
    furniture = ()

    def __init__(self, client, log):
        self._client = client
        self._log = log
        self._barrier = barrier.Barrier(client, log, self._judge)
        self._unsettled_kinds = set()
        self._send = Sender(client).send

    def apply(self, change):
        """Make a change to the cluster, and return the object as the API server stores it."""
        self._unsettled_kinds.add(change.kind)
        return self._send(change)

    def ask(self, change):
        """Make the change that readies a pod; return it, as stored, and the verdict on it.

        The pod is gone again afterwards: kube-scheduler breaks ties at random, so leaving it
        where it landed would make the run depend on more than its seed.
        """
        self._settle(self._unsettled_kinds)
        pod = self._send(change)
        verdict = self._judge(pod)
        self._unsettled_kinds = {"Pod"} if verdict.feasible else set()
        return pod, verdict

    def _settle(self, kinds):
        self._barrier.wait(kinds)

    def _judge(self, pod):
        """Read the verdict on a pod that was just made schedulable, then delete the pod."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        verdict = self._read_verdict(f"{namespace}/{name}")
        self._client.delete("Pod", name, namespace, grace=0)
        return verdict

    def _read_verdict(self, pod):
        scores = defaultdict(dict)
        entries = self._log.entries()
        while True:
            message, fields = next(entries)
            if fields.get("pod") != pod:
                continue
            match message:
                case "Plugin scored node for pod":
                    scores[fields["node"]][fields["plugin"]] = int(fields["score"])
                case "Calculated node's final score for pod":
                    scores.setdefault(fields["node"], {})
                case "Successfully bound pod to node":
                    feasible = frozenset(scores or [fields["node"]])
                    assert len(feasible) == int(fields["feasibleNodes"]), f"misread the log: {pod}"
                    return Verdict(feasible, dict(scores))
                case "Unable to schedule pod; no fit; waiting":
                    return Verdict(failure=fields["err"])
                case "Unable to schedule pod; no nodes are registered to the cluster; waiting":
                    return Verdict(failure=self._failure_in_condition(pod))
                case "Error scheduling pod; retrying":
                    return Verdict(error=True)

    def _failure_in_condition(self, pod):
        namespace, name = pod.split("/")

        def message():
            conditions = self._client.get("Pod", name, namespace)["status"].get("conditions", ())
            return next((c["message"] for c in conditions if c["reason"] == "Unschedulable"), None)

        return barrier.poll(message, f"the condition of {pod}")
