"""Nodes and pods with all that a production cluster's have, most of which scheduling ignores."""

from benchmarks import workloads
from testkit import manifests as m

#: So that all names have one length.
FIRST_NODE = 100_000
_WHEN = "2026-01-01T00:00:00Z"


def node(index):
    """With the 50 images that a kubelet reports, from a stock of 500."""
    images = [
        {"names": [_image(n), f"example.com/app-{n}@sha256:{n:064}"], "sizeBytes": 10**6 * n}
        for n in ((index + step * 7) % 500 + 1 for step in range(50))
    ]
    labels = {f"example.com/label-{n}": f"v{index % 9}" for n in range(20)}
    return workloads.node(FIRST_NODE + index, labels=labels, status={"images": images})


def pod(app, name):
    """An `ha` pod with a sidecar. Each app has requests of its own."""
    labels = {
        "app": f"app-{app}",
        "app.kubernetes.io/part-of": f"product-{app % 40}",
        "app.kubernetes.io/version": f"1.{app % 17}.0",
        "pod-template-hash": f"{app:010x}",
    }
    if app % 10 == 0:  # As in a StatefulSet, whose pods so share no set of labels.
        labels["statefulset.kubernetes.io/pod-name"] = name
    rules = workloads.ha({"app": labels["app"]}, app)
    annotations = {"prometheus.io/port": "9090", "checksum/config": f"{app:064x}"}
    return m.pod(
        name,
        labels=labels,
        metadata=m.owned_by(m.replica_set(f"app-{app}")) | {"annotations": annotations},
        serviceAccountName=f"app-{app}",
        containers=[_container("main", app), _container("proxy", 0)],
        volumes=[
            {"name": "config", "configMap": {"name": f"app-{app}"}},
            {"name": "keys", "secret": {"secretName": f"app-{app}"}},
            {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}},
        ],
        affinity=rules["affinity"],
        topologySpreadConstraints=rules["topologySpreadConstraints"],
    )


def running(pod):
    """The status that a kubelet would give it."""
    types = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    return {
        "phase": "Running",
        "startTime": _WHEN,
        "hostIP": "192.0.2.1",
        "podIP": "192.0.2.2",
        "conditions": [{"type": t, "status": "True", "lastTransitionTime": _WHEN} for t in types],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"example.com/app@sha256:{1:064}",
                "containerID": f"containerd://{2:064}",
                "ready": True,
                "started": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": _WHEN}},
                "resources": container["resources"],
                "allocatedResources": container["resources"]["requests"],
                "volumeMounts": container["volumeMounts"],
            }
            for container in pod["spec"]["containers"]
        ],
    }


def _image(number):
    return f"example.com/app-{number}:1"


def _container(name, app):
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    return m.container(
        name,
        cpu="100m",
        memory=f"{128 + app % 1000}Mi",
        image=_image(app % 500 + 1),
        env=[{"name": f"SETTING_{n}", "value": f"value-{app}-{n}"} for n in range(12)],
        ports=[{"containerPort": 8080 + len(name)}],
        volumeMounts=[{"name": v, "mountPath": f"/var/{v}"} for v in ("config", "keys", "token")],
        livenessProbe=probe,
        readinessProbe=probe,
    )
