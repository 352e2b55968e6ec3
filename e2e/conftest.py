"""One image, one kind cluster and one Helm release for the whole run."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.register_assert_rewrite("e2e.cluster", "e2e.release", "e2e.workloads", "testkit")

from e2e import cluster as kind  # noqa: E402
from e2e.programs import CommandError, run  # noqa: E402
from e2e.release import NAME, NAMESPACE, PODS, Release  # noqa: E402
from e2e.workloads import ARCH, IMAGE, REPOSITORY, TAG  # noqa: E402
from testkit import queue_crd  # noqa: E402

_stages = {}


def pytest_addoption(parser):
    parser.addoption(
        "--keep-cluster", action="store_true", help="leave the cluster up, and reuse one that is"
    )


def pytest_configure():
    if "ENGINE" not in os.environ:
        raise pytest.UsageError("ENGINE must be docker or podman; `make e2e` sets it")
    os.environ["KIND_EXPERIMENTAL_PROVIDER"] = os.environ["ENGINE"]


def pytest_terminal_summary(terminalreporter):
    for name, seconds in _stages.items():
        terminalreporter.line(f"{seconds:6.1f} s  {name}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The cluster is gone by the time that anyone reads a failure, so describe it there."""
    report = yield
    if report.failed and (cluster := item.funcargs.get("kind_cluster")):
        for command in (
            "get pods --all-namespaces --output=wide",
            "events --all-namespaces --types=Warning",
            f"logs --namespace={NAMESPACE} --selector={PODS} --prefix --tail=50",
        ):
            try:
                output = cluster.kubectl(*command.split())
            except CommandError as error:
                output = str(error)
            report.sections.append((f"kubectl {command}", output))
    return report


@contextlib.contextmanager
def _stage(name):
    start = time.monotonic()
    yield
    _stages[name] = time.monotonic() - start


@_stage("build the image, while the cluster starts")
def _build_image():
    run("make", "image", f"IMAGE={REPOSITORY}", f"TAG={TAG}", f"IMAGE_ARCH={ARCH}")


@pytest.fixture(scope="session")
def kind_cluster(pytestconfig):
    """The cluster with the image loaded, but without Berth."""
    keep = pytestconfig.getoption("keep_cluster")
    kind.DIRECTORY.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        if not keep:
            kind.delete()
            cleanup.callback(kind.delete)
        with ThreadPoolExecutor() as pool:
            built = pool.submit(_build_image)
            if not kind.exists():
                with _stage("start the cluster"):
                    kind.create()
        built.result()
        with _stage("load the image"):
            kind.load(IMAGE)
        cluster = cleanup.enter_context(contextlib.closing(kind.KindCluster()))
        # A kept cluster still has the last run's release.
        Release(cluster).uninstall()
        cluster.kubectl("delete", "lease", f"--namespace={NAMESPACE}", NAME, "--ignore-not-found")
        cluster.wipe()
        queue_crd.remove(cluster)
        yield cluster


@pytest.fixture(scope="session")
def objects_before_install(kind_cluster):
    return kind_cluster.inventory()


@pytest.fixture(scope="session")
def release(kind_cluster, objects_before_install):
    """The release. A test may upgrade or uninstall it: `cluster` restores it for the next."""
    release = Release(kind_cluster)
    with _stage("install the chart"):
        release.restore()
    return release


@pytest.fixture
def cluster(kind_cluster, release):
    """Two nodes in their usual shape, an empty default namespace, and Berth as the chart has it."""
    release.restore()
    kind_cluster.wipe()
    kind_cluster.await_berth()
    return kind_cluster
