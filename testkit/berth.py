"""`berth run` as a process, seen as an operator sees it."""

import itertools
import sys
import urllib.error
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from scheduler.sandbox.processes import free_port
from testkit.cluster import condition, eventually
from testkit.engine import HEADER

COMMAND = (sys.executable, "-m", "scheduler")
QUICK_LEASE = {
    "leaderElection": {"leaseDuration": "5s", "renewDeadline": "3s", "retryPeriod": "500ms"}
}
_serial = itertools.count()
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Berth:
    """Starts at once, and is killed when the test ends."""

    def __init__(self, cluster, *arguments, kubeconfig=None, config=None, command=COMMAND):
        self.port = free_port()
        if config is not None:
            path = cluster.plane.directory / f"config-{next(_serial)}.yaml"
            path.write_text(yaml.safe_dump(HEADER | config))
            arguments = (*arguments, f"--config={path}")
        options = (
            f"--kubeconfig={kubeconfig or cluster.kubeconfig}",
            f"--listen=127.0.0.1:{self.port}",
        )
        self.process = cluster.spawn("berth", [*command, "run", *options, *arguments])

    def ready(self):
        self.process.wait_until(lambda: self.get("/readyz")[0] == 200)
        return self

    def leading(self):
        self.process.wait_until(lambda: self.metric("berth_leader"))
        return self

    def get(self, path):
        """The status and text of a reply. The status is None where there is none."""
        try:
            with _direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def families(self):
        return list(text_string_to_metric_families(self.get("/metrics")[1]))

    def samples(self, name, /, **labels):
        return [
            sample
            for family in self.families()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, /, **labels):
        """The sum of the matching series."""
        return sum(sample.value for sample in self.samples(name, **labels))

    @property
    def log(self):
        return self.process.log.read_text()


def bound(cluster, name, namespace="default"):
    """Wait until the pod is bound, and return its node."""
    return eventually(lambda: cluster.node_of(name, namespace))


def pending(cluster, name, namespace="default", reason="Unschedulable"):
    """Wait until the pod is marked as unschedulable, and return the message."""

    def message():
        found = condition(cluster.get("Pod", name, namespace), "PodScheduled")
        assert (found.get("status"), found.get("reason")) == ("False", reason)
        return found["message"]

    return eventually(message)


def events(cluster, name, reason, namespace="default"):
    return [event for event in cluster.events(name, namespace) if event["reason"] == reason]


def holder(cluster, name="berth"):
    """Who holds the Lease, or None."""
    lease = cluster.find("Lease", name, "kube-system")
    return (lease["spec"].get("holderIdentity") or None) if lease else None
