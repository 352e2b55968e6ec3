"""The schedulers that a cluster would run, as local processes."""

import json
import re

import yaml

from scheduler.sandbox import binaries
from testkit.berth import Berth


def start(cluster, pod, user=None, webhook=None):
    """Do as a kubelet would: run `berth` with the pod's arguments, file and service account."""
    metadata, spec = pod["metadata"], pod["spec"]
    [container], volume = spec["containers"], spec["volumes"][0]
    mount, [item] = container["volumeMounts"][0], volume["downwardAPI"]["items"]
    root = cluster.plane.directory / f"pod-{metadata['uid']}"
    root.mkdir(exist_ok=True)
    key = re.fullmatch(r"metadata\.annotations\['(.+)'\]", item["fieldRef"]["fieldPath"])[1]
    (root / item["path"]).write_text(metadata["annotations"][key])

    verb, *arguments = (word.replace(mount["mountPath"], str(root)) for word in container["args"])
    assert verb == "run"
    arguments.remove(f"--listen=:{container['ports'][0]['containerPort']}")  # Berth picks loopback.
    if any(word.startswith("--webhook-") for word in arguments):
        port, directory = webhook
        arguments.remove(f"--webhook-listen=:{container['ports'][1]['containerPort']}")
        arguments.remove(f"--webhook-cert-dir={container['volumeMounts'][1]['mountPath']}")
        arguments += f"--webhook-listen=127.0.0.1:{port}", f"--webhook-cert-dir={directory}"
    if user:
        return Berth(cluster, *arguments, kubeconfig=cluster.plane.kubeconfig_for(user))
    kubeconfig = yaml.safe_load(cluster.kubeconfig.read_text())
    account = f"--namespace={metadata['namespace']}", spec["serviceAccountName"]
    kubeconfig["users"][0]["user"] = {"token": cluster.kubectl("create", "token", *account).strip()}
    (root / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return Berth(cluster, *arguments, kubeconfig=root / "kubeconfig")


def template(cluster, name="berth", namespace="kube-system"):
    """The pod that a release's Deployment would create."""
    deployment = cluster.get("Deployment", name, namespace)
    pod = deployment["spec"]["template"]
    pod["metadata"] |= {"namespace": namespace, "uid": deployment["metadata"]["uid"]}
    return pod


def kube_scheduler(cluster, *names):
    path = cluster.plane.directory / "kube-scheduler.json"
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": name} for name in names],
    }
    path.write_text(json.dumps(configuration))
    command = binaries.server("kube-scheduler"), f"--config={path}", "--secure-port=0"
    return cluster.spawn("kube-scheduler", command)
