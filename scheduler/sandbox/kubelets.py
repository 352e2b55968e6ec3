"""One process that plays the kubelet of every node, and runs nothing.

Two watches say which objects have changed, and workers bring each to the state that a kubelet
would. A write names the version that it was based on, so a stale one fails, and the change that
made it stale brings the object back for another look.

It shares no code with the scheduler's own watches, so that one bug cannot hide in both.
"""

import asyncio
import logging
import ssl
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import msgspec
import yaml

from scheduler.kube.client.nesting import shallow
from scheduler.sandbox import kubelet_status as statuses
from scheduler.sandbox.client import JSON, STRATEGIC_PATCH, Manifest
from scheduler.sandbox.kubelet_status import Object

_RENEW_SECONDS = statuses.LEASE_SECONDS / 4
_RETRY_SECONDS = 0.5
_WORKERS = 8
_PAGE = 500
_APPLY_PATCH = "application/apply-patch+yaml"

log = logging.getLogger("kubelets")

Sync = Callable[[str], Awaitable[None]]
Handler = Callable[[str, Object | None], None]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "rest": "continue"}):
    version: str
    rest: str = ""


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Object] | None = None


class Kubelets:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._nodes: dict[str, Object] = {}
        self._pods: dict[str, Object] = {}
        self._pods_by_node: defaultdict[str, set[str]] = defaultdict(set)
        self._renew_at: dict[str, float] = {}  # by UID
        self._queue: asyncio.Queue[tuple[Sync, str]] = asyncio.Queue()
        self._queued: set[tuple[Sync, str]] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow("nodes", "", self._nodes, self._on_node))
            tasks.create_task(self._follow("pods", "spec.nodeName!=", self._pods, self._on_pod))
            for _ in range(_WORKERS):
                tasks.create_task(self._work())

    def _on_node(self, name: str, node: Object | None) -> None:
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

    def _on_pod(self, key: str, pod: Object | None) -> None:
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

    async def _terminate(self, path: str, pod: Object, now: datetime) -> None:
        # Whoever holds a finalizer, such as the Job controller, may be waiting for a final phase.
        if pod.metadata.finalizers and not pod.finished:
            await self._set_status(path, pod, statuses.finished_pod(pod, now, exit_code=143))
        elif pod.metadata.deletion_grace_period_seconds:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            await self._write("DELETE", path, options, JSON)

    async def _set_status(self, path: str, seen: Object, status: Manifest) -> None:
        patch = {"metadata": {"resourceVersion": seen.metadata.resource_version}, "status": status}
        await self._write("PATCH", f"{path}/status", patch, STRATEGIC_PATCH)

    async def _write(self, method: str, path: str, body: Manifest, content_type: str) -> None:
        async with self._session.request(
            method, path, data=msgspec.json.encode(body), headers={"Content-Type": content_type}
        ) as reply:
            answer = await reply.read()
            if reply.status == 422:  # it would be no more valid a second time
                log.error("%s %s: %r", method, path, answer)
            elif reply.status not in (404, 409):
                reply.raise_for_status()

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
            except aiohttp.ClientError as error:
                log.warning("retrying %s: %s", key, error)
                await asyncio.sleep(_RETRY_SECONDS)
                self._enqueue(sync, key)

    async def _follow(
        self, plural: str, selector: str, known: dict[str, Object], handle: Handler
    ) -> None:
        path = f"/api/v1/{plural}"
        while True:
            try:
                found, version = await self._list(path, selector)
                for key in known.keys() | found.keys():
                    handle(key, found.get(key))
                while version := await self._watch(path, selector, version, handle):
                    pass
            except aiohttp.ClientError as error:
                log.warning("listing %s again: %s", plural, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self, path: str, selector: str) -> tuple[dict[str, Object], str]:
        found: dict[str, Object] = {}
        query = {"fieldSelector": selector, "limit": str(_PAGE)}
        while True:
            async with self._session.get(path, params=query, raise_for_status=True) as reply:
                page = msgspec.json.decode(shallow(await reply.read()), type=_Page)
            found.update((item.key, item) for item in page.items or ())
            if not page.metadata.rest:
                return found, page.metadata.version
            query["continue"] = page.metadata.rest

    async def _watch(self, path: str, selector: str, version: str, handle: Handler) -> str:
        """Return the version from which to go on, or nothing if it takes a new list."""
        query = {"fieldSelector": selector, "resourceVersion": version, "watch": "true"}
        async with self._session.get(path, params=query, raise_for_status=True) as reply:
            rest = b""
            async for chunk in reply.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = msgspec.json.decode(shallow(line), type=_Event)
                    if event.type == "ERROR":
                        return ""
                    changed = msgspec.json.decode(event.object, type=Object)
                    version = changed.metadata.resource_version
                    handle(changed.key, None if event.type == "DELETED" else changed)
        return version


async def _main(kubeconfig: Manifest) -> None:
    cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    async with aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {user['token']}", "User-Agent": "kubelet"},
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        await Kubelets(session).run()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(_main(yaml.safe_load(Path(sys.argv[1]).read_text())))
