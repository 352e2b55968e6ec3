"""The advice commands as processes, and a cluster to try them on."""

import subprocess

from testkit import manifests as m
from testkit.berth import COMMAND

SECRET = "hunter2"


def berth(*arguments, status=0, **options):
    """Run a command, which must end with `status`."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stderr
    return done


def with_secrets(manifest):
    """Put SECRET in each place of a pod or workload where one might be."""
    pod = manifest["spec"].get("template", manifest)
    for holder in (manifest, pod):
        holder["metadata"]["annotations"] = {
            **holder["metadata"].get("annotations", {}),
            "kubectl.kubernetes.io/last-applied-configuration": SECRET,
        }
    pod["spec"]["containers"][0] |= {
        "command": [SECRET],
        "args": [SECRET],
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "livenessProbe": {"exec": {"command": [SECRET]}},
    }
    pod["spec"]["imagePullSecrets"] = [{"name": SECRET}]
    pod["spec"].setdefault("volumes", []).append({"name": "keys", "secret": {"secretName": SECRET}})
    return manifest


def cron_job(name, **spec):
    template = {"spec": m.job(name, **spec)["spec"]}
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"schedule": "0 0 * * *", "jobTemplate": template},
    }


def daemon_set(name, **spec):
    manifest = m.deployment(name, **spec) | {"kind": "DaemonSet"}
    del manifest["spec"]["replicas"]
    return manifest
