"""Fetching programs. Uses the smallest package that the project needs."""

import os
import subprocess
import sys

import pytest

from scheduler.model.errors import UserError
from scheduler.sandbox import binaries
from testkit.cluster import eventually

KIND = "kubernetes-kind", "0.31.0"
FETCH = [sys.executable, "-c", f"from scheduler.sandbox.binaries import fetch; print(fetch{KIND})"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "berth"


def test_after_a_killed_fetch_concurrent_callers_share_one_download(cache, monkeypatch):
    with subprocess.Popen(FETCH) as killed:
        eventually(lambda: list(cache.glob("*.partial")), interval=0.005)
        killed.kill()

    callers = [
        subprocess.Popen(FETCH, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    paths, progress = zip(*(caller.communicate() for caller in callers), strict=True)
    assert [caller.returncode for caller in callers] == [0, 0, 0], progress
    assert sum("Fetching kubernetes-kind 0.31.0" in text for text in progress) == 1
    assert not list(cache.glob("*.partial"))

    # Without rattler there is no way to the network.
    monkeypatch.setitem(sys.modules, "rattler", None)
    directory = binaries.fetch(*KIND)
    assert set(paths) == {f"{directory}\n"}
    assert "0.31.0" in subprocess.check_output([directory / "kind", "--version"], text=True)


def test_a_version_that_does_not_exist_is_named_in_one_line(cache):
    with pytest.raises(UserError, match=r"cannot fetch etcd==0\.0\.1 from conda-forge") as caught:
        binaries.fetch("etcd", "0.0.1")
    assert "\n" not in str(caught.value)
    assert [path.suffix for path in cache.glob("etcd*")] == [".lock"]


def test_without_the_extra_it_says_what_to_install(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(UserError, match=r"pip install 'berth-scheduler\[sandbox\]'"):
        binaries.etcd()


def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.touch()
    with pytest.raises(UserError, match=f"cannot write to {cache}"):
        binaries.etcd()


@pytest.mark.parametrize("value", ["", "relative"])
def test_an_empty_or_relative_cache_home_is_ignored(monkeypatch, value):
    monkeypatch.setenv("XDG_CACHE_HOME", value)
    assert binaries.cache_directory().is_relative_to(os.environ["HOME"])
