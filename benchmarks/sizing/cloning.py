"""Filling a cluster quickly. The API server makes each app's first pod, and etcd takes copies."""

import asyncio
import uuid

import aiohttp
import msgspec

from benchmarks.sizing import lifelike
from benchmarks.workloads import APP_SIZE

ETCD_FLAGS = "--enable-grpc-gateway=true", f"--quota-backend-bytes={8 << 30}"
_PODS_PER_NODE = 30


async def add_apps(plane, apps):
    """Return the bytes of JSON of a pod."""
    connector = aiohttp.UnixConnector(str(plane.etcd_socket))
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as etcd:
        for app in apps:
            first = await asyncio.to_thread(_create, plane.client, app)
            puts = [_put(_copy(first, app, replica)) for replica in range(1, APP_SIZE)]
            body = msgspec.json.encode({"success": puts})
            async with etcd.post("http://localhost/v3/kv/txn", data=body) as reply:
                await reply.read()
    return len(msgspec.json.encode(first))


def apps_on(nodes):
    return nodes * _PODS_PER_NODE // APP_SIZE


def _create(client, app):
    pod = lifelike.pod(app)
    pod["spec"]["nodeName"] = _node(app, 0)
    client.create(pod)
    return client.patch_status("Pod", pod["metadata"]["name"], lifelike.running(pod))


def _node(app, replica):
    """Thirty apps share fifty nodes, so no two replicas share one."""
    return f"node-{app // _PODS_PER_NODE * APP_SIZE + replica}"


def _copy(first, app, replica):
    name = f"app-{app}-{replica}"
    metadata = first["metadata"] | {"name": name, "uid": str(uuid.uuid4()), "resourceVersion": ""}
    if app % 10 == 0:  # As in a StatefulSet, whose pods so share no set of labels.
        metadata["labels"] = metadata["labels"] | {"statefulset.kubernetes.io/pod-name": name}
    return first | {"metadata": metadata, "spec": first["spec"] | {"nodeName": _node(app, replica)}}


def _put(pod):
    key, value = f"/registry/pods/default/{pod['metadata']['name']}", msgspec.json.encode(pod)
    return {"requestPut": {"key": key.encode(), "value": value}}  # Bytes go as base64.
