import pytest

from scheduler.model.features import Features
from scheduler.model.unknown_fields import UNKNOWN_FIELDS
from tests.kube.conftest import pytest_pyfunc_call  # noqa: F401


@pytest.fixture(autouse=True)
def known_release_afterwards():
    """The search for unknown fields belongs to the process, which these tests share with others."""
    yield
    UNKNOWN_FIELDS.follow(Features())
