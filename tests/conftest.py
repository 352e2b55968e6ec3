"""Real control planes. Each starts when first asked for, and is wiped after every test."""

import pytest
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("testkit")

from scheduler.sandbox.binaries import KUBERNETES_VERSION, kubectl  # noqa: E402
from scheduler.sandbox.control_plane import ControlPlane  # noqa: E402
from testkit.cluster import Cluster  # noqa: E402
from testkit.proxy import Proxy  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes", default=KUBERNETES_VERSION, help="the control planes' version, as in 1.31.4"
    )


@pytest.fixture(scope="session", autouse=True)
def repeatable_examples():
    """Keeps Hypothesis from drawing the literals of whichever modules happen to be imported.

    With them, a seeded test that fails in the whole suite gets other examples when run alone.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(providers, "_get_local_constants", providers.Constants)
        yield


@pytest.fixture(scope="session")
def kubernetes_version(request):
    return request.config.getoption("--kubernetes")


@pytest.fixture(scope="session")
def control_plane(kubernetes_version):
    kubectl(kubernetes_version)  # An async test could not fetch it.
    # Before 1.34 it is off by default, and the API server drops a pod's resourceClaims.
    flags = ["--feature-gates=DynamicResourceAllocation=true"]
    with ControlPlane(version=kubernetes_version, api_server_flags=flags) as plane:
        yield plane


@pytest.fixture(scope="session")
def live_control_plane(kubernetes_version):
    with ControlPlane(version=kubernetes_version, controllers=True) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    """An empty cluster in which nothing moves but what the test moves."""
    yield from _borrow(control_plane)


@pytest.fixture
def live_cluster(live_control_plane):
    """An empty cluster with Kubernetes' controllers and simulated kubelets, but no scheduler."""
    yield from _borrow(live_control_plane)


@pytest.fixture
def proxy(cluster):
    """A way to `cluster` that can be made to fail."""
    with Proxy(cluster.plane) as proxy:
        yield proxy


def _borrow(plane):
    cluster = Cluster(plane)
    yield cluster
    cluster.reset()
    cluster.close()
