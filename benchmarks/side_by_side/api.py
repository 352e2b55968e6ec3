"""The benchmark's own talk with an API server, kept light so that it disturbs no contestant."""

import asyncio
import time
from contextlib import aclosing
from itertools import groupby

import msgspec

from benchmarks.side_by_side.scenarios import TIMED
from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.credentials import load_credentials
from scheduler.kube.watch.pages import Pager
from scheduler.model import wire

PODS = "/api/v1/namespaces/default/pods"
QUEUES = "/apis/scheduler.berth/v1alpha1/queues"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
ALL_PODS, _ALL_EVENTS = "/api/v1/pods", "/apis/events.k8s.io/v1/events"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_IN_FLIGHT = 32


class _Event(msgspec.Struct):
    type: str
    object: wire.Object


def connect(kubeconfig):
    return ApiClient(load_credentials(kubeconfig, None))


async def post_all(client, requests):
    """Send each (path, body), many at a time."""
    requests = iter(requests)

    async def work():
        for path, body in requests:
            await client.send("POST", path, body, deadline=120)

    await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))


async def create_all(plane, manifests):
    async with connect(plane.kubeconfig) as client:
        for kind, alike in groupby(manifests, key=lambda manifest: manifest["kind"]):
            await post_all(client, ((_path(plane, kind, each), each) for each in alike))


def _path(plane, kind, manifest):
    return plane.client.path(kind, namespace=manifest["metadata"].get("namespace", "default"))


async def _names(client, path, query, silence):
    """A server that is short of CPU hangs up on watches, so it may take several."""
    query, seen = {"watch": "true", **query}, set()
    while True:
        batches = client.stream(path, query, silence=silence, accept=_METADATA_ONLY)
        async with aclosing(batches):
            async for lines in batches:
                now = time.monotonic()
                for line in filter(None, lines):
                    event = msgspec.json.decode(line, type=_Event)
                    # An event is named after its pod, with a suffix.
                    name = event.object.metadata.name.partition(".")[0]
                    if event.type == "ADDED" and name not in seen:
                        seen.add(name)
                        yield name, now


def bindings(client):
    """The name of each timed pod as it is bound, with the time."""
    query = {"fieldSelector": "spec.nodeName!=", "labelSelector": TIMED, "resourceVersion": "0"}
    return _names(client, ALL_PODS, query, silence=900)


def pods_with_event(client, reason, silence):
    """Those whose event is stored already, and then each as it comes."""
    return _names(client, _ALL_EVENTS, {"fieldSelector": f"reason={reason}"}, silence)


async def list_all(client, path):
    pages = Pager(client, path).pages()
    return [msgspec.json.decode(item) async for page in pages for item in page.items or ()]
