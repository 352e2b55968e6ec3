"""`berth top --watch` on a real API server."""

import json
import os
import pty
import re
import select
import signal
import subprocess
from contextlib import contextmanager

from testkit import manifests as m
from testkit import queue_crd
from testkit.berth import COMMAND
from testkit.cluster import eventually
from testkit.commands import berth
from testkit.queues import queue

HOME, LEAVE_SCREEN, SHOW_CURSOR = "\x1b[H", "\x1b[?1049l", "\x1b[?25h"


@contextmanager
def watching(kubeconfig, *flags, ends):
    """Run it with its output on a pty or a pipe. Yield it, and what returns all that it wrote."""
    (reader, writer), written = ends, bytearray()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24"}
    command = [*COMMAND, "top", "--watch", "--kubeconfig", kubeconfig, *flags]
    process = subprocess.Popen(command, stdout=writer, stderr=subprocess.PIPE, env=env, text=True)

    def output():
        while select.select([reader], [], [], 0)[0]:
            written.extend(os.read(reader, 65536))
        return written.decode(errors="replace")

    try:
        yield process, output
    finally:
        process.kill()
        process.communicate()
        os.close(reader)
        os.close(writer)


def test_it_follows_the_cluster_through_an_outage_and_ends_on_ctrl_c(cluster, proxy):
    queue_crd.install(cluster)
    cluster.add(m.node("a", gpu=8), m.pod("first", gpu=2, node="a"))
    with (
        watching(proxy.kubeconfig, ends=pty.openpty()) as (process, drawn),
        watching(proxy.kubeconfig, "-o", "json", ends=os.pipe()) as (_, piped),
    ):

        def shows(pattern):
            return re.search(pattern, re.sub(r"\x1b\[[0-9;]*m", "", drawn().split(HOME)[-1]))

        def documents():
            drawn()  # A pty that nobody reads fills up.
            return [json.loads(line) for line in piped().split("\n")[:-1]]

        eventually(lambda: shows(r"Namespaces(.|\n)*default \D+ 2 ") and documents())
        cluster.add(queue("team", 4, namespaces=["default"]))
        eventually(lambda: shows(r"team \D+ 4 +2 +0 "))
        eventually(lambda: documents()[-1]["groupedBy"] == "queue")
        lists = len(proxy.requests("GET", "/pods.*limit=500"))

        with proxy.refusing():
            cluster.add(m.pod("second", gpu=3, node="a"))
            eventually(lambda: shows(r"This is \d+s old(.|\n)*team \D+ 4 +2 +0 "))
            eventually(lambda: documents()[-1]["stale"])
        eventually(lambda: shows(r"team \D+ 4 +5 +[23] ") and not shows("old"))
        eventually(lambda: documents()[-1]["accelerators"][0]["used"] == 5)
        assert len(proxy.requests("GET", "/pods.*limit=500")) == lists > 0

        process.send_signal(signal.SIGINT)
        eventually(lambda: drawn() and process.poll() is not None)
        assert process.returncode == 130
        assert LEAVE_SCREEN in (last := drawn().split(HOME)[-1])
        assert SHOW_CURSOR in last
        notes = [line for line in process.stderr if not line.startswith("Reading objects")]
        assert [line.partition(":")[0] for line in notes] == ["Configuration"]


def test_it_says_which_kinds_may_be_listed_and_not_watched(cluster, proxy):
    proxy.answer(403, "WATCH", "/pods", times=None)
    done = berth("top", "--watch", "--kubeconfig", proxy.kubeconfig, status=2)
    assert done.stderr.endswith("--watch needs permission to watch, as well as list: pods\n")
