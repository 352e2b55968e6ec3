import sys

import pytest

from testkit import plugins


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, for this process."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    """A folder in which the example is installed from its wheel."""
    return plugins.install(plugins.EXAMPLE, tmp_path_factory.mktemp("example"))
