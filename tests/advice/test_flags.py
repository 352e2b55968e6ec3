"""No flag is dropped silently, and no failure passes for an answer."""

import resource
import shlex

import pytest

from testkit import commands
from testkit import manifests as m
from tests.advice.command import ADVISERS, NODES, advise, berth, saved

REFUSED = {
    "explain C -n a -n b": '-n takes one value, and was given "a" and "b"',
    "explain C -ojson --output text": "-o takes one value",
    "audit C --config a --config=b": "--config takes one value",
    "snapshot C -o json -o yaml": "-o takes one value",
    "run --config a --config b": "--config takes one value",
    "simulate C F --context prod": "--cluster cannot be used with --context",
    "snapshot C --kubeconfig k": "--cluster cannot be used with --kubeconfig",
    "audit C -A -n default": "-A cannot be used with -n",
    "audit C -A F": "-A cannot be used with -f",
    "audit C --include-system -n default": "--include-system cannot be used with -n",
    "audit C --include-system F": "--include-system cannot be used with -f",
    "audit C --skip-kind Cluster": "--skip-kind does nothing without -f",
    "simulate C --drain a -n shop": "-n does nothing without -f",
    "explain C default/p -n shop": "-n shop",
    "simulate --cluster - -f -": '"-" is given twice',
    "audit C -f - -f /dev/stdin": '"-" is given twice',
    "explain C -n ''": "-n has an empty value",
    "audit C -f ''": "-f has an empty value",
    "simulate C F --config=": "--config has an empty value",
}


@pytest.fixture
def run(tmp_path):
    """C stands for a cluster with a Pending pod in each of two namespaces, and F for a file."""
    pods = [m.pod("p", cpu="99"), m.pod("q", namespace="shop", cpu="99")]
    words = {
        "C": f"--cluster={saved(tmp_path / 'cluster.yaml', NODES + pods)}",
        "F": f"--filename={saved(tmp_path / 'app.yaml', [m.pod('new')])}",
    }
    return lambda line: berth(*(words.get(word, word) for word in shlex.split(line)))


@pytest.mark.parametrize("line", REFUSED)
def test_a_flag_that_would_be_dropped_gets_one_line(run, line):
    outcome = run(line)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert REFUSED[line] in outcome.err


@pytest.mark.parametrize("flags", ["-n shop -n shop", "-n=shop", "-nshop --namespace=shop"])
def test_one_value_is_honoured_however_it_is_spelt(run, flags):
    outcome = run(f"explain C {flags}")
    assert outcome.status == 1
    assert outcome.out.startswith("1 Pending pod in namespace shop")


def test_a_context_beside_a_clusters_files_is_said_to_serve_only_printed_commands(run):
    (warning,) = run("explain C p --context prod -o json").json["warnings"]
    assert "--context only go into the commands that are printed" in warning


def test_a_namespace_that_every_object_overrides_gets_a_warning(run):
    assert run("simulate C F -n shop -o json").json["warnings"] == [
        "-n shop applies to no object, since each names its own: default."
    ]


@pytest.mark.parametrize("command", ADVISERS)
@pytest.mark.parametrize("error", [KeyError("a\nb"), RecursionError(), EOFError()], ids=repr)
def test_an_internal_error_is_one_line_and_no_answer(command, error, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr("scheduler.cli.sources.read_leases", fail)
    outcome = advise(command, tmp_path, [m.pod("p")])
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith(f"berth: internal error: {type(error).__name__}")


def test_an_error_within_the_engine_does_not_pass_for_a_pending_pod(tmp_path, monkeypatch):
    monkeypatch.setattr("scheduler.engine.engine.run_cycle", lambda *_, **__: 1 / 0)
    outcome = advise("simulate", tmp_path, [m.pod("p")])
    assert (outcome.status, outcome.out) == (2, "")
    assert "internal error: ZeroDivisionError" in outcome.err


def test_running_out_of_memory_is_one_line_and_no_answer(tmp_path):
    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))

    path = saved(tmp_path / "cluster.json", f"[{'[],' * 10_000_000}[]]")
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    done = commands.berth("audit", "--cluster", path, status=2, preexec_fn=confine, env=one_thread)
    assert done.stderr.splitlines()[-1] == "berth: out of memory"
    assert "Traceback" not in done.stderr
