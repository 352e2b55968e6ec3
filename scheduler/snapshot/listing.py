"""Reading a whole cluster once, with nothing but GETs."""

import asyncio
from contextlib import aclosing
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.credentials import Credentials
from scheduler.kube.client.errors import ApiError, NotSentError
from scheduler.kube.client.version import read_version
from scheduler.kube.watch.pages import Meta, Page, Pager
from scheduler.kube.watch.reflector import UNAVAILABLE
from scheduler.model import wire
from scheduler.model.errors import UserError
from scheduler.model.features import BASELINE
from scheduler.model.kind import Kind
from scheduler.model.kinds import NATIVE_GROUP
from scheduler.plugins.quota.queues import QUEUES
from scheduler.snapshot.completeness import VERSION, note_release
from scheduler.snapshot.kinds import (
    FINISHED_MEMBERS,
    FINISHED_PODS,
    LISTED,
    PODS_AND_WORKLOADS,
    UNLABELLED_MARKS,
    WORKLOADS,
    Watched,
    stored_as,
    with_plugins,
)
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.pruning import prune
from scheduler.snapshot.values import mentioned
from scheduler.snapshot.view import Progress, finished_member, no_progress

#: Without all of these, any answer would be a guess.
_ESSENTIAL = ("Node", "Pod")
#: What a tenant can commonly list in its own namespace, though not in all.
_TENANTS_OWN = {
    *WORKLOADS,
    *("Service", "PodDisruptionBudget", "PersistentVolumeClaim", "LimitRange", "ResourceQuota"),
    *("ServiceAccount", "HorizontalPodAutoscaler", "ResourceClaim", "ResourceClaimTemplate"),
}
# Both are arbitrary: enough to hide a distant server's latency, and to ride out a hiccup.
_AT_ONCE = 6
_ATTEMPTS = 4


class _Item(msgspec.Struct, gc=False):
    """Any listed object, with its spec undecoded."""

    metadata: Meta
    spec: msgspec.Raw = msgspec.Raw(b"{}")


_PLACEMENT = msgspec.json.Decoder(wire.PodOutlineSpec)
_ITEM = msgspec.json.Decoder(_Item)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def list_cluster(
    credentials: Credentials, progress: Progress = no_progress, watched: Watched = ()
) -> Snapshot:
    """Return a live cluster's objects. Raises `UserError` unless nodes and pods can be listed.

    Pending pods and workloads stay whole, since patches are made from them. The rest is pruned.
    """

    async def read() -> Snapshot:
        # The caller may well be far from the cluster.
        async with ApiClient(credentials, compressed=True) as client:
            return await _Lister(client, progress, watched).read()

    return asyncio.run(read())


class _Lister:
    """Lists every kind of a snapshot, a few at a time, and notes those that it cannot."""

    def __init__(self, client: ApiClient, progress: Progress, watched: Watched) -> None:
        self._client, self._watched = client, watched
        self._progress = progress
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._count = 0
        self._unreadable: dict[str, str] = {}

    async def read(self) -> Snapshot:
        waiting = asyncio.create_task(self._show_progress())
        try:
            # One request finds a wrong server or an expired token as well as twenty do.
            first, *rest = (kinds := with_plugins(self._watched)).values()
            lists = [await self._read(first), *await asyncio.gather(*map(self._read, rest))]
            minor = await self._read_minor()
            # Last, so that a member which finishes meanwhile is in at least one list.
            finished = await self._read_finished(
                [each for found in lists for each in found if each.kind in PODS_AND_WORKLOADS]
            )
        finally:
            waiting.cancel()
        unreadable = {kind: self._unreadable[kind] for kind in kinds if kind in self._unreadable}
        snapshot = Snapshot((manifest for found in lists for manifest in found), unreadable)
        note_release(snapshot, minor)
        if VERSION in self._unreadable:
            snapshot.unreadable[VERSION] = self._unreadable[VERSION]
        for manifest in finished:
            snapshot.remove(manifest.ref)
            snapshot.finished_members[manifest.ref] = manifest
        return snapshot

    async def _read_finished(self, unfinished: list[Manifest]) -> list[Manifest]:
        """Return the finished members of gangs. A cluster with no gang is spared a second scan."""
        if any(mentioned(unfinished, *marks) for marks in UNLABELLED_MARKS.values()):
            everything = await self._read(FINISHED_PODS)
            return list(filter(finished_member, everything))
        return [
            manifest
            for members in FINISHED_MEMBERS
            if mentioned(unfinished, members.label_selector)
            for manifest in await self._read(members)
        ]

    async def _read_minor(self) -> int:
        try:
            return (await read_version(self._client))[1]
        except (ApiError, ValueError) as error:
            self._unreadable[VERSION] = str(error)
            return BASELINE

    async def _show_progress(self) -> None:
        """Report progress on a timer, so that a server that hangs is no blank screen."""
        server = self._client.credentials.server
        while True:
            self._progress(f"Reading objects from {server}", self._count, None)
            await asyncio.sleep(0.1)

    async def _read(self, kind: Kind[Any]) -> list[Manifest]:
        async with self._slots:
            try:
                return await self._list_as_served(kind)
            except ApiError as error:
                if stored_as(kind) in _ESSENTIAL:
                    raise UserError(_refusal(kind, error, self._client.credentials)) from None
                if error.status == HTTPStatus.NOT_FOUND and not kind.spec:
                    return []  # The cluster lacks that API, and so such objects.
                if error.status == HTTPStatus.FORBIDDEN:
                    absent = kind is QUEUES and not await self._is_served(kind)
                    return [] if absent else await self._read_own(kind)
                self._unreadable[stored_as(kind)] = UNAVAILABLE.get(error.status, str(error))
                return []

    async def _is_served(self, kind: Kind[Any]) -> bool:
        """Return False if discovery lacks a kind's API. A server forbids what it lacks, too."""
        try:
            await self._client.get(f"/apis/{kind.api_version}")
        except ApiError as error:
            return error.status != HTTPStatus.NOT_FOUND
        return True

    async def _list_as_served(self, kind: Kind[Any]) -> list[Manifest]:
        *newer, oldest = kind.versions
        for version in newer:
            try:
                return await self._list(version)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        return await self._list(oldest)

    async def _read_own(self, kind: Kind[Any]) -> list[Manifest]:
        self._unreadable[stored_as(kind)] = "forbidden"
        if stored_as(kind) not in _TENANTS_OWN:
            return []
        namespace = self._client.credentials.namespace
        try:
            found = await self._list(kind, namespace)
        except ApiError:
            return []
        self._unreadable[stored_as(kind)] = f"forbidden outside namespace {namespace}"
        return found

    async def _list(self, kind: Kind[Any], namespace: str = "") -> list[Manifest]:
        path = kind.path_in(quote(namespace, safe=""))
        fields, labels = kind.field_selector, kind.label_selector
        pager = Pager(self._client, path, fields=fields, labels=labels, may_retry=_may_retry)
        attempts = 0
        while True:
            found: list[Manifest] = []
            try:
                async with aclosing(pager.pages()) as pages:
                    async for page in pages:
                        found += read_page(kind, page, self._watched)
                        self._count += len(page.items or ())
                return found
            except ApiError as error:
                # After a 410, which says that etcd was compacted under the list, start over.
                attempts += 1
                if error.status != HTTPStatus.GONE or attempts == _ATTEMPTS:
                    raise
            except ValueError as error:
                raise ApiError(f"the reply is not a Kubernetes list ({error})") from None


def _may_retry(error: ApiError, failures: int) -> bool:
    """Whether to ask for a page again. Someone waits, so a missing server or bad token is final."""
    refused = isinstance(error, NotSentError) or error.status == HTTPStatus.UNAUTHORIZED
    return error.transient and not refused and failures < _ATTEMPTS


def read_page(kind: Kind[Any], page: Page, watched: Watched = ()) -> list[Manifest]:
    """Return the objects of one page, as a snapshot keeps them."""
    return [_manifest(kind, item, watched) for item in page.items or ()]


def _manifest(kind: Kind[Any], data: bytes | msgspec.Raw, watched: Watched) -> Manifest:
    name, item = stored_as(kind), _ITEM.decode(data)
    pending = name == "Pod" and not _PLACEMENT.decode(item.spec).node_name
    # A plugin's object may not have the shape to which it would be cut.
    whole = pending or name in WORKLOADS or name not in LISTED
    if name == NATIVE_GROUP.key:
        data = _whole(kind, data)  # It says which of its two forms it has.
    kept = _whole(kind, data) if whole else prune(name, data, watched)
    return Manifest(name, item.metadata.namespace, item.metadata.name, kept)


def _whole(kind: Kind[Any], data: bytes | msgspec.Raw) -> bytes:
    fields = _FIELDS.decode(data)
    metadata = _FIELDS.decode(fields["metadata"])
    metadata.pop("managedFields", None)
    header = {"apiVersion": kind.api_version, "kind": kind.name}
    return msgspec.json.encode({**header, **fields, "metadata": metadata})


def _refusal(kind: Kind[Any], error: ApiError, credentials: Credentials) -> str:
    if error.status == HTTPStatus.UNAUTHORIZED:
        return f"{credentials.server} does not accept the credentials in {credentials.origin}"
    if error.status == HTTPStatus.FORBIDDEN:
        return (
            f"{error}. No answer is possible without the nodes and every namespace's pods: "
            "ask for permission to list them, or for a `berth snapshot` to pass to --cluster"
        )
    return f"cannot list {kind.plural}: {error}"
