import asyncio
import time

import pytest

from scheduler import __version__
from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.credentials import load_credentials
from scheduler.kube.client.errors import ApiError, NotSentError, RejectedError, UnclearError
from scheduler.sandbox.control_plane import ADMIN
from testkit.manifests import node
from tests.kube.harness import connect, http_proxy, write_kubeconfig

NODES = "/api/v1/nodes"


async def test_requests_name_the_version(proxy):
    async with connect(proxy.kubeconfig) as client:
        await client.get("/version")
    assert proxy.requests()[0].headers["User-Agent"].startswith(f"berth/{__version__} ")


async def test_a_rejection_carries_the_servers_words(cluster):
    async with connect(cluster.kubeconfig) as client:
        with pytest.raises(RejectedError, match='nodes "none" not found') as caught:
            await client.get(f"{NODES}/none")
    assert (caught.value.status, caught.value.reason) == (404, "NotFound")


@pytest.mark.parametrize(
    ("status", "kind", "transient"),
    [
        (302, RejectedError, False),
        (401, RejectedError, True),
        (403, RejectedError, False),
        (408, UnclearError, True),
        (429, RejectedError, True),
        (500, UnclearError, True),
        (504, UnclearError, True),
    ],
)
async def test_a_status_tells_whether_the_write_may_have_happened(proxy, status, kind, transient):
    proxy.answer(status, retry_after=3)
    async with connect(proxy.kubeconfig) as client:
        with pytest.raises(kind) as caught:
            await client.send("POST", NODES, node("a"))
    assert (caught.value.transient, caught.value.retry_after) == (transient, 3)
    assert len(proxy.requests()) == 1


@pytest.mark.parametrize(("header", "seconds"), [("86400", 60), ("-1", 0), ("Friday", 0)])
async def test_an_absurd_retry_after_is_tamed(proxy, header, seconds):
    proxy.answer(429, retry_after=header)
    async with connect(proxy.kubeconfig) as client:
        with pytest.raises(RejectedError) as caught:
            await client.get(NODES)
    assert caught.value.retry_after == seconds


async def test_a_refused_connection_is_certainly_not_applied(proxy):
    async with connect(proxy.kubeconfig) as client:
        with proxy.refusing(), pytest.raises(NotSentError, match="connection refused"):
            await client.send("POST", NODES, node("a"))


async def test_a_lost_reply_is_unclear_and_not_repeated(proxy, cluster):
    proxy.lose_reply("POST")
    async with connect(proxy.kubeconfig) as client:
        await client.get("/version")
        with pytest.raises(UnclearError):
            await client.send("POST", NODES, node("a"))
    assert cluster.find("Node", "a")
    assert len(proxy.requests("POST")) == 1


async def test_a_request_that_times_out_is_unclear(proxy):
    proxy.hold("POST")
    async with connect(proxy.kubeconfig) as client:
        with pytest.raises(UnclearError, match=r"no word from .* in 0\.3 s"):
            await client.send("POST", NODES, node("a"), deadline=0.3)


async def test_qps_spaces_out_what_exceeds_the_burst(cluster):
    async with connect(cluster.kubeconfig, qps=20, burst=2) as client:
        started = time.monotonic()
        await asyncio.gather(*(client.get("/version") for _ in range(12)))
        assert time.monotonic() - started >= 0.49


async def test_without_qps_there_is_no_limit(cluster):
    async with connect(cluster.kubeconfig, burst=1) as client:
        await asyncio.gather(*(client.get("/version") for _ in range(5)))
        assert client.rate_limit_delay() == 0


async def test_a_shut_fence_stops_writes_and_lets_reads_through(proxy):
    async with ApiClient(
        load_credentials(proxy.kubeconfig, None), may_write=lambda: False
    ) as client:
        await client.get(NODES)
        with pytest.raises(NotSentError, match="does not hold the Lease"):
            await client.send("POST", NODES, node("a"))
    assert [request.method for request in proxy.requests()] == ["GET"]


async def test_a_fence_that_shuts_while_a_write_waits_to_connect_still_stops_it(cluster):
    shut = asyncio.Event()
    credentials = load_credentials(cluster.kubeconfig, None)
    async with ApiClient(credentials, may_write=lambda: not shut.is_set()) as client:
        write = asyncio.create_task(client.send("POST", NODES, node("a")))
        await asyncio.sleep(0)
        shut.set()
        with pytest.raises(NotSentError):
            await write
    assert cluster.list("Node") == []


async def test_a_fence_that_shuts_while_a_tunnel_opens_still_stops_the_write(cluster, tmp_path):
    plane = cluster.plane
    async with http_proxy(plane) as (url, tunnels):
        user = {"token": plane.tokens[ADMIN]}
        kubeconfig = write_kubeconfig(tmp_path / "config", plane, user, proxy_url=url)
        async with connect(kubeconfig, may_write=lambda: not tunnels) as client:
            with pytest.raises(ApiError):
                await client.send("POST", NODES, node("a"))
    assert len(tunnels) == 1
    assert cluster.list("Node") == []
