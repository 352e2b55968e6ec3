import pytest

from testkit.simulation import write
from tests.advice.command import berth, saved


@pytest.fixture
def explain(tmp_path):
    """Runs `berth explain` on a cluster and, under `-f`, on `file`. Both are lists of objects."""

    def run(cluster, arguments="", *, file=None):
        flags = [] if file is None else ["-f", saved(tmp_path / "app.yaml", list(file))]
        path = write(tmp_path / "cluster.json", cluster)
        return berth("explain", f"--cluster={path}", *arguments.split(), *flags)

    return run
