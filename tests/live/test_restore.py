"""etcd is restored from a backup while Berth runs."""

import json

from testkit import manifests as m
from testkit.berth import Berth, bound, pending
from testkit.cluster import eventually
from testkit.proxy import Proxy

NOTICED = "etcd has gone back"


def store_version(cluster):
    return int(cluster.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"])


def write_until(cluster, version):
    for count in range(version - store_version(cluster)):
        cluster.patch(
            "Namespace", "default", {"metadata": {"annotations": {"n": f"{version}-{count}"}}}
        )
    cluster.patch("Namespace", "default", {"metadata": {"annotations": None}})


def test_a_restore_is_noticed_whether_or_not_the_store_has_passed_its_old_version(cluster, proxy):
    """Two schedulers, a node each. One is let in at once, the other when the versions overlap."""

    def pod(name, scheduler, **spec):
        on_its_node = {"nodeSelector": {m.HOSTNAME: scheduler}, "scheduler": scheduler}
        return m.pod(f"{scheduler}-{name}", cpu="3", **on_its_node, **spec)

    names = "early", "late"
    cluster.add(*map(m.node, names), *(pod("unbound", name) for name in names))
    backup = cluster.plane.back_up()
    write_until(cluster, store_version(cluster) + 100)
    with Proxy(cluster.plane) as second:
        early, late = (
            Berth(
                cluster, "--no-leader-elect", f"--scheduler-name={name}", kubeconfig=way.kubeconfig
            )
            for name, way in zip(names, (proxy, second), strict=True)
        )
        for name in names:
            bound(cluster, f"{name}-unbound")
            cluster.add(pod("lost", name))
            pending(cluster, f"{name}-lost")
        lost = store_version(cluster)

        with second.refusing():
            with proxy.refusing():
                cluster.plane.restore(backup)
                cluster.close()
                cluster.add(*(pod("squatter", name, node=name) for name in names))
                relist = proxy.hold("GET", r"/nodes\?limit=500")
            assert store_version(cluster) < lost
            eventually(lambda: "etcd has been restored" in early.get("/readyz")[1])
            assert early.metric("berth_leader") == 0
            proxy.release(relist)
            assert "Insufficient cpu" in pending(cluster, "early-unbound")
            write_until(cluster, lost + 10)
        assert "Insufficient cpu" in pending(cluster, "late-unbound")

        for name, berth in zip(names, (early, late), strict=True):
            cluster.delete("Pod", f"{name}-squatter", grace=0)
            assert bound(cluster, f"{name}-unbound") == name
            assert NOTICED in berth.log
            eventually(lambda berth=berth: berth.metric("berth_pending_pods") == 0)
            berth.ready()


def test_a_lease_that_has_gone_back_tells_of_a_restore(cluster, proxy):
    def rewind(body):
        lease = json.loads(body)
        lease["metadata"]["resourceVersion"] = "1"
        return json.dumps(lease).encode()

    cluster.add(m.node("n"))
    config = {"leaderElection": {"retryPeriod": "200ms"}}
    berth = Berth(cluster, kubeconfig=proxy.kubeconfig, config=config).leading()
    proxy.rewrite(rewind, "PUT", "/leases", times=1)
    eventually(lambda: NOTICED in berth.log)
    cluster.add(m.pod("p"))
    assert bound(cluster, "p") == "n"
    assert len(proxy.requests("GET", r"/nodes\?limit=500")) == 2
