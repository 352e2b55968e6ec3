"""Filling a cluster quickly. The API server makes each app's first pod, and etcd takes copies."""

import uuid

import aiohttp
import msgspec

from benchmarks.sizing import lifelike
from benchmarks.workloads import APP_SIZE

ETCD_FLAGS = "--enable-grpc-gateway=true", f"--quota-backend-bytes={8 << 30}"
_PODS_PER_NODE = 30


class _Stored(msgspec.Struct):
    value: bytes


class _Range(msgspec.Struct):
    kvs: list[_Stored]


def apps_on(nodes):
    return nodes * _PODS_PER_NODE // APP_SIZE


def create_first(client, app):
    pod = lifelike.pod(app, _name(app, 0))
    pod["spec"]["nodeName"] = _node(app, 0)
    client.create(pod)
    return client.patch_status("Pod", _name(app, 0), lifelike.running(pod))


async def add_replicas(plane, uids):
    """`uids` has each app's first pod's. Stop the API server first, or its watch falls behind."""
    connector = aiohttp.UnixConnector(str(plane.etcd_socket))
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as etcd:

        async def call(method, body):  # Bytes go as base64.
            url = f"http://localhost/v3/kv/{method}"
            async with etcd.post(url, data=msgspec.json.encode(body)) as reply:
                return await reply.read()

        for app, uid in uids.items():
            reply = await call("range", {"key": _key(app, 0)})
            first = msgspec.json.decode(reply, type=_Range).kvs[0].value
            copies = (
                {"key": _key(app, replica), "value": _copy(first, uid, app, replica)}
                for replica in range(1, APP_SIZE)
            )
            await call("txn", {"success": [{"requestPut": copy} for copy in copies]})


def _copy(first, uid, app, replica):
    """Each text keeps its length, so the protobuf stays whole."""
    for old, new in (
        (_name(app, 0), _name(app, replica)),
        (_node(app, 0), _node(app, replica)),
        (uid, str(uuid.uuid4())),
    ):
        first = first.replace(old.encode(), new.encode())
    return first


def _name(app, replica):
    return f"app-{app}-pod-{replica:02}"


def _node(app, replica):
    """Thirty apps share fifty nodes, so no two replicas share one."""
    return f"node-{lifelike.FIRST_NODE + app // _PODS_PER_NODE * APP_SIZE + replica}"


def _key(app, replica):
    return f"/registry/pods/default/{_name(app, replica)}".encode()
