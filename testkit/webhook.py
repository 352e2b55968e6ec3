"""The chart's webhook, served by a local `berth run` and called by the real API server."""

import base64
import functools
import http.client
import json
import re
import socket
import ssl
import subprocess

from scheduler.sandbox import binaries
from scheduler.sandbox.processes import free_port
from testkit import manifests as m
from testkit.chart_pods import start, template
from testkit.cluster import eventually
from testkit.helm import only, render
from testkit.queue_crd import CRD_NAME

ROUTE_TO = "berth/route-to"
DEFAULT = "default-scheduler"
# A busy test machine must not make the API server give up on a call.
ENABLED = {"webhook": {"enabled": True, "timeoutSeconds": 30}}
_RESOURCES = {"Pod": ("", "pods"), "Deployment": ("apps", "deployments")}


@functools.cache
def _rendered(values, release, namespace):
    """Helm takes a while to make keys."""
    return json.dumps(render(ENABLED | json.loads(values), release, namespace))


class Webhook:
    """A release's objects and one replica. With `unfiltered`, Berth hears of every object."""

    def __init__(
        self, cluster, values=None, release="berth", namespace="kube-system", unfiltered=False
    ):
        self._cluster, self._namespace = cluster, namespace
        self.port = free_port()
        manifests = json.loads(_rendered(json.dumps(values or {}), release, namespace))
        self._name = only("Deployment", manifests)["metadata"]["name"]
        self.host = f"{self._name}-webhook.{namespace}.svc"
        self.directory = cluster.plane.directory / f"webhook-{self.port}"
        self.directory.mkdir()
        self.mount(only("Secret", manifests))
        for manifest in manifests:
            if manifest["metadata"]["name"] == f"{self._name}-webhook" and "spec" in manifest:
                # The API server still checks the certificate against the Service's name.
                manifest["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
            for webhook in manifest.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = self.port
                if unfiltered:
                    for field in ("namespaceSelector", "objectSelector", "matchConditions"):
                        webhook.pop(field, None)
                    webhook["rules"][0]["operations"] = ["CREATE", "UPDATE"]
        # As Helm does, it leaves alone a CRD that another release has installed.
        left_out = "Pod", cluster.find(*CRD_NAME) and CRD_NAME[0]
        cluster.add(*(manifest for manifest in manifests if manifest["kind"] not in left_out))

    def mount(self, secret):
        for name, data in secret["data"].items():
            (self.directory / name).write_bytes(base64.b64decode(data))

    def start(self):
        pod = template(self._cluster, self._name, self._namespace)
        self.berth = start(self._cluster, pod, webhook=(self.port, self.directory)).ready()
        return self

    def reviews(self, webhook, result=None):
        labels = {"webhook": webhook} | ({"result": result} if result else {})
        return self.berth.metric("berth_webhook_reviews_total", **labels)

    def connect(self):
        context = ssl.create_default_context(cafile=self.directory / "ca.crt")
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = context.wrap_socket(plain, server_hostname=self.host)
        return connection

    def post(self, path, body):
        """The status, and the review's `response` if there is one."""
        connection = self.connect()
        try:
            connection.request("POST", path, body)
            reply = connection.getresponse()
            text = reply.read()
        finally:
            connection.close()
        return reply.status, json.loads(text)["response"] if reply.status == 200 else None


def review(manifest):
    group, plural = _RESOURCES.get(manifest["kind"], ("", "configmaps"))
    resource = {"group": group, "version": "v1", "resource": plural}
    request = {"uid": "u", "resource": resource, "operation": "CREATE", "object": manifest}
    return json.dumps({"request": request})


def apply(cluster, *manifests, options=()):
    """`kubectl apply`, which must succeed. Return the hint in each warning, by object's name."""
    command = [
        binaries.kubectl(cluster.plane.version),
        f"--kubeconfig={cluster.kubeconfig}",
        f"--cache-dir={cluster.plane.directory}/kubectl",
        *("apply", "--filename=-", *options),
    ]
    stdin = "\n".join(map(json.dumps, manifests))
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return warnings_in(done.stderr)


def warnings_in(output):
    found = re.findall(r"^Warning: \w+ (\S+) fits no node, even an empty one\.(.*)$", output, re.M)
    assert len(dict(found)) == len(found)
    return dict(found)


def await_warnings(cluster, scheduler="berth"):
    """The API server takes a moment to use a new webhook."""
    probe = m.pod("probe", cpu="10000", scheduler=scheduler)
    eventually(lambda: apply(cluster, probe, options=["--dry-run=server"]))


def scheduler_of(cluster, pod):
    """The scheduler that the pod would be stored with."""
    path = cluster.path("Pod", namespace=pod["metadata"]["namespace"])
    return cluster.request("POST", f"{path}?dryRun=All", pod)["spec"]["schedulerName"]


def await_routing(cluster, namespace, scheduler="berth"):
    probe = m.pod("probe", namespace=namespace, scheduler=DEFAULT)
    eventually(lambda: scheduler_of(cluster, probe) == scheduler)
