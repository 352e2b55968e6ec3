"""The advice commands, run in this process on files."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest
import yaml

from scheduler.cli.main import main
from testkit import manifests as m

ADVISERS = ("explain", "simulate", "audit")
NODES = [m.node("a", gpu=4), m.node("b", gpu=4)]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def prose(self):
        return " ".join(self.out.split())


def berth(*arguments):
    out, err = io.StringIO(), io.StringIO()
    argv = patch.object(sys, "argv", ["berth", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main()
    return Outcome(ended.value.code, out.getvalue(), err.getvalue())


def saved(path, content):
    """`content` is text, or a list of objects."""
    path.write_text(content if isinstance(content, str) else yaml.safe_dump_all(content))
    return path


def advise(command, folder, files, *flags, cluster=NODES):
    paths = saved(folder / "app.yaml", files), saved(folder / "cluster.yaml", cluster)
    return berth(command, "-f", paths[0], "--cluster", paths[1], *flags)
