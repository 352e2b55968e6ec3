"""The memory of `berth run` as a cluster grows, and its health while it lists everything anew."""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import msgspec
import uvloop

from benchmarks import workloads
from benchmarks.side_by_side.api import create_all
from benchmarks.sizing import cloning, lifelike
from benchmarks.usage import peak_mib
from scheduler.sandbox.control_plane import ControlPlane
from testkit.berth import Berth
from testkit.cluster import Cluster, eventually
from testkit.proxy import Proxy

BURST = 500
_PATIENCE = 1200


def bind_a_burst(berth, plane, prefix):
    def bound():
        return berth.metric("scheduler_schedule_attempts_total", result="scheduled")

    before = bound()
    uvloop.run(create_all(plane, [workloads.pod("ha", prefix, index) for index in range(BURST)]))
    eventually(lambda: bound() == before + BURST, timeout=_PATIENCE, interval=1)


def relist(berth, cluster, proxy, prefix):
    """Expire every watch. Berth binds nothing until it has listed nodes and pods again."""
    pages = len(proxy.requests("GET", "/api/v1/pods"))
    proxy.expire_watches()
    eventually(lambda: len(proxy.requests("GET", "/api/v1/pods")) > pages)
    bind_a_burst(berth, cluster.plane, prefix)


def health_until(work, berth, cluster):
    """Probe five times a second. Exit if a probe fails, or the Lease changes hands."""
    started, seconds, renewals, terms = time.monotonic(), [], {}, set()
    while not work.done():
        for path in ("/healthz", "/readyz"):
            asked = time.monotonic()
            status, text = berth.get(path)
            seconds.append(time.monotonic() - asked)
            if status != 200:
                raise SystemExit(f"{path} answers {status}: {text}")
        lease = cluster.get("Lease", "berth", "kube-system")["spec"]
        renewals.setdefault(lease["renewTime"], time.monotonic())
        terms.add(lease["acquireTime"])
        time.sleep(0.2)
    work.result()
    if len(terms) > 1 or "Lost Lease" in berth.log:
        raise SystemExit("Berth has lost its Lease")
    gap = max((later - earlier for earlier, later in pairwise(renewals.values())), default=0)
    return (
        f"relist and burst {time.monotonic() - started:.0f} s, {len(seconds)} probes, the slowest "
        f"{max(seconds):.2f} s, the Lease renewed at least every {gap:.1f} s"
    )


def measure(cluster, name):
    with Proxy(cluster.plane) as proxy, ThreadPoolExecutor() as threads:
        started, berth = time.monotonic(), Berth(cluster, kubeconfig=proxy.kubeconfig)
        berth.process.wait_until(lambda: berth.metric("berth_leader"), timeout=_PATIENCE)
        starting = time.monotonic() - started
        bind_a_burst(berth, cluster.plane, f"first-{name}")
        work = threads.submit(relist, berth, cluster, proxy, f"second-{name}")
        health = health_until(work, berth, cluster)
        peak = peak_mib(berth.process)
        berth.process.stop()
    return f"peak {peak:.0f} MiB, leads after {starting:.0f} s, {health}"


def grow(plane, present, nodes):
    """Return the bytes of JSON of a pod."""
    uvloop.run(create_all(plane, map(lifelike.node, range(present, nodes))))
    uids = {}
    for app in range(cloning.apps_on(present), cloning.apps_on(nodes)):
        first = cloning.create_first(plane.client, app)
        uids[app] = first["metadata"]["uid"]
    plane.stop_api_server()
    uvloop.run(cloning.add_replicas(plane, uids))
    plane.start_api_server(timeout=_PATIENCE)
    return len(msgspec.json.encode(first))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[50, 1000, 5000], help="in fifties")
    sizes = sorted(parser.parse_args().nodes)
    if any(nodes % 50 or nodes < 50 for nodes in sizes):
        parser.error("each number of nodes must be a multiple of 50")
    # The API server holds each pod twice, and unchecked its heap grows to double that.
    os.environ.setdefault("GOMEMLIMIT", "12GiB")
    with ControlPlane(etcd_flags=cloning.ETCD_FLAGS) as plane:
        present = 0
        for nodes in sizes:
            size, present = grow(plane, present, nodes), nodes
            pods = cloning.apps_on(nodes) * workloads.APP_SIZE
            outcome = measure(Cluster(plane), nodes)
            print(f"{nodes:,} nodes, {pods:,} pods of {size:,} bytes: {outcome}", flush=True)


if __name__ == "__main__":
    main()
