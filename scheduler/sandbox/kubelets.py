"""One process that plays the kubelet of every node, and runs nothing.

Two watches say which objects have changed, and workers bring each to the state that a kubelet
would. A write names the version that it was based on, so a stale one fails, and the change that
made it stale brings the object back for another look.

It does not use the scheduler's `Reflector`, so that a bug there cannot hide in both.
"""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from scheduler.kube.client.api import JSON, STRATEGIC_MERGE_PATCH, ApiClient
from scheduler.kube.client.credentials import load_credentials
from scheduler.kube.client.errors import ApiError
from scheduler.kube.watch.pages import Pager, decode_event
from scheduler.sandbox import kubelet_status as statuses
from scheduler.sandbox.client import Manifest
from scheduler.sandbox.kubelet_status import NodeOrPod

_RENEW_SECONDS = statuses.LEASE_SECONDS / 4
_RETRY_SECONDS = 0.5
_WORKERS = 8
#: Seconds. The API server ends a watch within an hour.
_LONGEST_WATCH = 3700
_OBJECT = msgspec.json.Decoder(NodeOrPod)
_APPLY_PATCH = "application/apply-patch+yaml"

log = logging.getLogger("kubelets")

Sync = Callable[[str], Awaitable[None]]
Handler = Callable[[str, NodeOrPod | None], None]


class Kubelets:
    """Simulates the kubelet of every node: it reports nodes Ready and their pods Running."""

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._nodes: dict[str, NodeOrPod] = {}
        self._pods: dict[str, NodeOrPod] = {}
        self._pods_by_node: defaultdict[str, set[str]] = defaultdict(set)
        self._renew_at: dict[str, float] = {}  # by UID
        self._queue: asyncio.Queue[tuple[Sync, str]] = asyncio.Queue()
        self._queued: set[tuple[Sync, str]] = set()

    async def run(self) -> None:
        """Watch nodes and bound pods, and update them, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow("nodes", "", self._nodes, self._on_node))
            tasks.create_task(self._follow("pods", "spec.nodeName!=", self._pods, self._on_pod))
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    def _on_node(self, name: str, node: NodeOrPod | None) -> None:
        before = self._nodes.pop(name, None)
        if before and (node is None or node.metadata.uid != before.metadata.uid):
            self._renew_at.pop(before.metadata.uid, None)
        if node is None:
            return
        self._nodes[name] = node
        self._enqueue(self._sync_node, name)
        if before is None or before.ready != node.ready:
            for key in self._pods_by_node.get(name, ()):
                self._enqueue(self._sync_pod, key)

    def _on_pod(self, key: str, pod: NodeOrPod | None) -> None:
        if before := self._pods.pop(key, None):
            self._pods_by_node[before.spec.node_name].discard(key)
        if pod:
            self._pods[key] = pod
            self._pods_by_node[pod.spec.node_name].add(key)
            self._enqueue(self._sync_pod, key)

    async def _sync_node(self, name: str) -> None:
        if (node := self._nodes.get(name)) is None:
            return
        now = datetime.now(UTC)
        # Ready=False is somebody's experiment, and stays.
        if node.ready not in ("True", "False"):
            await self._set_status(f"/api/v1/nodes/{name}", node, statuses.ready_node(now))
        if time.monotonic() >= self._renew_at.get(node.metadata.uid, 0):
            path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"
            lease = statuses.lease(node, now)
            await self._write(
                "PATCH", f"{path}?fieldManager=kubelet&force=true", lease, _APPLY_PATCH
            )
            self._renew_at[node.metadata.uid] = time.monotonic() + _RENEW_SECONDS
            self._enqueue_after(_RENEW_SECONDS + 1, self._sync_node, name)

    async def _sync_pod(self, key: str) -> None:
        pod = self._pods.get(key)
        if pod is None or (node := self._nodes.get(pod.spec.node_name)) is None:
            return
        path = f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"
        now = datetime.now(UTC)
        if pod.metadata.deletion_timestamp:
            await self._terminate(path, pod, now)
        elif pod.finished or node.ready != "True":
            return
        elif pod.status.phase != "Running" or pod.ready != "True":
            await self._set_status(path, pod, statuses.running_pod(pod, now))
        elif (left := statuses.seconds_left(pod, now)) is not None:
            if left > 0:
                self._enqueue_after(left, self._sync_pod, key)
            else:
                await self._set_status(path, pod, statuses.finished_pod(pod, now, exit_code=0))

    async def _terminate(self, path: str, pod: NodeOrPod, now: datetime) -> None:
        # Whoever holds a finalizer, such as the Job controller, may be waiting for a final phase.
        if pod.metadata.finalizers and not pod.finished:
            await self._set_status(path, pod, statuses.finished_pod(pod, now, exit_code=143))
        elif pod.metadata.deletion_grace_period_seconds:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            await self._write("DELETE", path, options, JSON)

    async def _set_status(self, path: str, seen: NodeOrPod, status: Manifest) -> None:
        patch = {"metadata": {"resourceVersion": seen.metadata.resource_version}, "status": status}
        path += "/status?fieldManager=kubelet"
        await self._write("PATCH", path, patch, STRATEGIC_MERGE_PATCH)

    async def _write(self, method: str, path: str, body: Manifest, content_type: str) -> None:
        try:
            await self._client.send(method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status == 422:  # it would be no more valid a second time
                log.error("%s %s: %s", method, path, error)
            elif error.status not in (404, 409):
                raise

    def _enqueue(self, sync: Sync, key: str) -> None:
        if (sync, key) not in self._queued:
            self._queued.add((sync, key))
            self._queue.put_nowait((sync, key))

    def _enqueue_after(self, seconds: float, sync: Sync, key: str) -> None:
        asyncio.get_running_loop().call_later(seconds, self._enqueue, sync, key)

    async def _work(self) -> None:
        while True:
            sync, key = await self._queue.get()
            self._queued.remove((sync, key))
            try:
                await sync(key)
            except ApiError as error:
                log.warning("retrying %s: %s", key, error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._enqueue(sync, key)

    async def _follow(
        self, plural: str, selector: str, known: dict[str, NodeOrPod], handle: Handler
    ) -> None:
        path = f"/api/v1/{plural}"
        while True:
            try:
                found: dict[str, NodeOrPod] = {}
                async for page in Pager(self._client, path, fields=selector).pages():
                    found |= {each.key: each for each in map(_OBJECT.decode, page.items or ())}
                for key in known.keys() | found.keys():
                    handle(key, found.get(key))
                version = page.metadata.resource_version
                while version := await self._watch(path, selector, version, handle):
                    pass
            except ApiError as error:
                log.warning("listing %s again: %s", plural, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, path: str, selector: str, version: str, handle: Handler) -> str:
        """Return the version from which to go on, or nothing if it takes a new list."""
        query = {"fieldSelector": selector, "resourceVersion": version, "watch": "true"}
        async with aclosing(self._client.stream(path, query, silence=_LONGEST_WATCH)) as stream:
            async for lines in stream:
                for event in map(decode_event, lines):
                    if event.type == "ERROR":
                        return ""
                    changed = _OBJECT.decode(event.object)
                    version = changed.metadata.resource_version
                    handle(changed.key, None if event.type == "DELETED" else changed)
        return version


async def _main(kubeconfig: Path) -> None:
    async with ApiClient(load_credentials(kubeconfig, None)) as client:
        await Kubelets(client).run()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(_main(Path(sys.argv[1])))
