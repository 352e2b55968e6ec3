"""What an exec credential plugin is given, by Berth and by the real kubectl."""

import json
import os
import pty
import subprocess
import sys

import pytest

from scheduler.sandbox import binaries
from testkit.berth import COMMAND
from tests.kube.harness import write_kubeconfig

PROMPT = "Open the login page"
# Writes down what it was given, and then prints $TOKEN, or fails without one.
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, sys
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
terminal = os.isatty(0)
given = dict(request=request, terminal=terminal, input="" if terminal else sys.stdin.read(),
             directory=os.getcwd(), arguments=sys.argv[1:])
pathlib.Path(__file__).with_name("given.json").write_text(json.dumps(given))
print("{PROMPT}", file=sys.stderr)
if "TOKEN" not in os.environ:
    sys.exit(3)
print(json.dumps(request | dict(status=dict(token=os.environ["TOKEN"]))))
"""
BERTH = *COMMAND, "snapshot"
EXTENSION = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "us"}}


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield theirs
    os.close(theirs)
    os.close(ours)


@pytest.fixture
def log_in(control_plane, tmp_path):
    """Runs a command as the plugin's user. Returns how it ended, and what the plugin was given."""
    home, given = tmp_path / "kube", tmp_path / "kube/given.json"
    home.mkdir()
    (home / "plugin").write_text(PLUGIN)
    (home / "plugin").chmod(0o700)

    def log_in(command, fields, **streams):
        plugin = {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "./plugin",
            "env": [{"name": "TOKEN", "value": control_plane.tokens["admin"]}],
        }
        user = {"exec": plugin | fields}
        path = write_kubeconfig(home / "config", control_plane, user, extensions=[EXTENSION])
        given.unlink(missing_ok=True)
        done = subprocess.run(
            [*command, f"--kubeconfig={path}"],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
            cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, text=True, timeout=120,
        )  # fmt: skip
        return done, json.loads(given.read_text()) if given.exists() else None

    return log_in


@pytest.mark.parametrize(
    ("fields", "at_terminal", "interactive"),
    [
        ({"args": None}, True, True),
        ({"interactiveMode": "Never", "args": ["a b", "$HOME"]}, True, False),
        ({"interactiveMode": "IfAvailable", "provideClusterInfo": True}, False, False),
    ],
)
def test_a_plugin_gets_what_kubectl_gives_it(log_in, terminal, fields, at_terminal, interactive):
    stdin = {"stdin": terminal} if at_terminal else {"input": "kind: Pod"}
    _, expected = log_in([binaries.kubectl(), "get", "--raw=/api"], fields, **stdin)
    done, given = log_in(BERTH, fields, **stdin)

    assert done.returncode == 0, done.stderr
    assert given == expected
    assert given["request"]["spec"]["interactive"] == given["terminal"] == interactive
    assert PROMPT in done.stderr
    assert json.loads(done.stdout)["kind"] == "List"


def test_a_plugin_that_needs_a_terminal_is_run_only_at_one(log_in, terminal):
    done, given = log_in(BERTH, {"interactiveMode": "Always"}, input="")
    assert (done.returncode, given) == (2, None)
    assert done.stderr.endswith("but standard input is not a terminal\n")
    done, given = log_in(BERTH, {"interactiveMode": "Always"}, stdin=terminal)
    assert (done.returncode, given["terminal"]) == (0, True)


def test_a_plugin_that_fails_at_a_terminal_is_one_line_after_its_own_words(log_in, terminal):
    done, _ = log_in(BERTH, {"env": None}, stdin=terminal, stdout=terminal)
    own, ours = done.stderr.splitlines()
    assert (done.returncode, own) == (2, PROMPT)
    assert ours.endswith('exec plugin "./plugin" failed with exit code 3')
