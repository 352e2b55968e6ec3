"""Builders for operators' custom resources. Each is called x, and each pod asks for 4 GPUs."""

from testkit import manifests as m


def template(labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": m.pod_spec(**({"gpu": 4} | spec))}


def resource(api_version, kind, annotations=None, **spec):
    metadata = {"name": "x", "namespace": "default", "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def job_set(*jobs, **spec):
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=list(jobs), **spec)


def replicated(name, pods, labels=None, **fields):
    job = {"parallelism": pods, "completions": pods, "template": template(labels)}
    return {"name": name, "template": {"spec": job}, **fields}


def lws(replicas, size, labels=None, **spec):
    group = {"size": size, "workerTemplate": template(labels)}
    version = "leaderworkerset.x-k8s.io/v1"
    return resource(
        version, "LeaderWorkerSet", replicas=replicas, leaderWorkerTemplate=group, **spec
    )


def ray(head=None, **group):
    workers = {"groupName": "Big_GPU", "template": template(), **group}
    return {"headGroupSpec": {"template": head or template()}, "workerGroupSpecs": [workers]}


def ray_cluster(**spec):
    return resource("ray.io/v1", "RayCluster", **spec)


def kubeflow(kind, prefix, version="v1", worker=None, **spec):
    first = "Launcher" if kind == "MPIJob" else "Master"
    roles = {first: {"template": template()}, "Worker": {"template": template(), **(worker or {})}}
    return resource(f"kubeflow.org/{version}", kind, **{f"{prefix}ReplicaSpecs": roles}, **spec)


def volcano(**spec):
    tasks = [{"name": "worker", "replicas": 3, "template": template(scheduler=None)}]
    return resource("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **spec)


def rollout(**spec):
    own = {"selector": {"matchLabels": {"app": "x"}}, "template": template({"app": "x"})}
    return resource("argoproj.io/v1alpha1", "Rollout", **(own | spec))


def ray_job(workers=2, labels=None, **spec):
    document = resource("ray.io/v1", "RayJob", rayClusterSpec=ray(replicas=workers), **spec)
    document["metadata"]["labels"] = labels or {}
    return document


def step(name, ancestor=None, **fields):
    """Return a replicated job of a training runtime."""
    pod = template(gpu=None)
    pod["spec"]["containers"][0]["name"] = "node"
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": ancestor} if ancestor else {}
    job = {"metadata": {"labels": labels}, "spec": {"template": pod}}
    return {"name": name, "template": job, **fields}


def runtime(*steps, kind="ClusterTrainingRuntime", **spec):
    jobs = {"spec": {"replicatedJobs": list(steps) or [step("node", "trainer")]}}
    return resource("trainer.kubeflow.org/v1alpha1", kind, template=jobs, **spec)


def train_job(nodes=3, **spec):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {m.GPU: 4}}}
    own = {"runtimeRef": {"name": "x"}, "trainer": trainer}
    return resource("trainer.kubeflow.org/v1alpha1", "TrainJob", **(own | spec))
