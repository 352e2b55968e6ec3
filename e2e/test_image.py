"""The image, from inside a replica."""

import pytest

from e2e.release import NAMESPACE
from scheduler import __version__

SHOW_UNCOMPILED = """
import os, sys
import scheduler.cli.main, scheduler.service.process
print(*(name for name, module in list(sys.modules.items())
        if (cached := getattr(module.__dict__.get("__spec__"), "cached", None))
        and not os.path.exists(cached)))
"""


@pytest.fixture
def inside(cluster, release):
    return lambda *command: cluster.kubectl(
        "exec", f"--namespace={NAMESPACE}", release.leader(), "--", *command
    ).strip()


def test_berth_runs_unprivileged_on_a_read_only_root(inside):
    assert inside("berth", "--version") == f"berth {__version__}"
    assert inside("id", "-u") == "65532"
    probe = "import os; print(bool(os.statvfs('/').f_flag & os.ST_RDONLY))"
    assert inside("python", "-c", probe) == "True"


def test_what_berth_imports_is_compiled_and_the_build_left_nothing(inside):
    assert inside("python", "-c", SHOW_UNCOMPILED) == ""
    assert inside("ls", "/opt") == "berth"
    tools = "-name pip -o -name hatchling -o -name setuptools -o -name *.whl"
    assert inside("find", "/opt/berth", *tools.split()) == ""
