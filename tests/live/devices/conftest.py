import pytest


@pytest.fixture(scope="module", autouse=True)
def _needs_1_34(kubernetes_version):
    if kubernetes_version < "1.34":
        pytest.skip("resource.k8s.io/v1 is served from 1.34")
