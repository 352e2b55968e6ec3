"""What the tests of this layer share."""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager

import yaml

from scheduler.config.load import parse_configuration
from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.credentials import load_credentials
from scheduler.kube.writes.binding import BindRequest
from scheduler.kube.writes.writer import Writer
from scheduler.service.metrics import Metrics
from scheduler.service.scheduler import Scheduler
from testkit.manifests import pod, record

BINDING = "/binding$"
STATUS = "/status$"
EVENTS = "/events"


async def until(probe, seconds=60):
    """Keep the loop running until `probe` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        await asyncio.sleep(0.01)
    return result


def connect(kubeconfig, context=None, **limits):
    return ApiClient(load_credentials(kubeconfig, context), **limits)


async def whoami(client):
    reply = await client.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(reply)["status"]["userInfo"]["username"]


@asynccontextmanager
async def http_proxy(plane):
    """The URL of a proxy that tunnels to `plane`, and the start of each request made of it."""
    tunnels = []

    async def pipe(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        back, forth = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, forth), pipe(back, writer), return_exceptions=True)

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", tunnels
    finally:
        server.close()


def write_kubeconfig(path, plane, user, **cluster):
    """A kubeconfig for `plane`. Keywords replace the cluster's fields, with _ for -."""
    fields = {"server": plane.url, "certificate_authority": str(plane.ca_file), **cluster}
    config = {
        "clusters": [{"name": "c", "cluster": {k.replace("_", "-"): v for k, v in fields.items()}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "staging", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "staging",
    }
    path.write_text(yaml.safe_dump(config))
    return path


def create_pod(cluster, name="web", **fields):
    return record(cluster.create(pod(name, **fields)))


def read_pod(cluster, name="web"):
    return record(cluster.get("Pod", name))


def reasons(cluster, name="web"):
    """The reasons of a pod's events, oldest first."""
    return [e["reason"] for e in sorted(cluster.events(name), key=lambda e: e["eventTime"])]


class WatchedWriter(Writer):
    """Keeps what the writer reports."""

    def __init__(self, client):
        self.results = Counter()
        super().__init__(client, lambda kind, result: self.results.update([f"{kind} {result}"]))

    def start_bind(self, pod, node_name="node-1"):
        """Return the list that the outcome will be added to."""
        outcomes = []
        self.bind(BindRequest(pod, node_name, outcomes.append))
        return outcomes

    async def finish(self):
        assert await self.drain(60)


@asynccontextmanager
async def writing(proxy, **limits):
    async with connect(proxy.kubeconfig, **limits) as client:
        writer = WatchedWriter(client)
        try:
            yield writer
        finally:
            writer.abandon()


@asynccontextmanager
async def scheduling(proxy):
    """A leading scheduler on the test's own loop, so that its constants can be changed."""
    async with connect(proxy.kubeconfig) as client:
        scheduler = Scheduler(parse_configuration(None), client, Metrics(["berth"]), dry_run=False)
        running = asyncio.create_task(scheduler.run())
        try:
            await until(scheduler.synced.is_set)
            scheduler.lead()
            yield scheduler
        finally:
            running.cancel()
            scheduler.stand_by()
            await asyncio.wait([running])
