"""Programs from conda-forge, fetched once into the user's cache directory."""

import asyncio
import fcntl
import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

from scheduler.model.errors import UserError

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"


def etcd() -> Path:
    """Return the path of etcd."""
    return fetch("etcd", ETCD_VERSION) / "etcd"


def server(component: str, version: str = KUBERNETES_VERSION) -> Path:
    """Return the path of kube-apiserver, kube-controller-manager or kube-scheduler."""
    return fetch("kubernetes-server", version) / component


def kubectl(version: str = KUBERNETES_VERSION) -> Path:
    """Return the path of kubectl."""
    return fetch("kubernetes-client", version) / "kubectl"


def cache_directory() -> Path:
    """Return the directory in which fetched programs are kept."""
    # The XDG specification says to ignore a relative path.
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "berth"


def fetch(package: str, version: str) -> Path:
    """Return the directory of a package's programs, downloading it unless it is in the cache."""
    name = f"{package}-{version}-{platform.system()}-{platform.machine()}".lower()
    prefix = cache_directory() / name
    if not prefix.is_dir():
        if importlib.util.find_spec("rattler") is None:
            raise UserError("the sandbox needs an extra: pip install 'berth-scheduler[sandbox]'")
        try:
            _fetch_once(f"{package}=={version}", prefix)
        except OSError as error:
            raise UserError(f"cannot write to {prefix.parent}: {error.strerror}") from error
    return prefix / "bin"


def _fetch_once(spec: str, prefix: Path) -> None:
    """Build the prefix aside and rename it, so that one that exists is complete."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    staging = prefix.with_name(f"{prefix.name}.partial")
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if prefix.is_dir():
            return
        shutil.rmtree(staging, ignore_errors=True)  # left by a fetch that was killed
        staging.mkdir()
        try:
            try:
                asyncio.run(_install(spec, staging, prefix))
            except Exception as error:  # rattler's exceptions share no base class
                cause = " ".join(str(error).split())
                raise UserError(f"cannot fetch {spec} from conda-forge: {cause}") from error
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


async def _install(spec: str, staging: Path, prefix: Path) -> None:
    import rattler

    print(f"Fetching {spec.replace('==', ' ')}", file=sys.stderr, flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        staging / "prefix",
        alternative_target_prefix=prefix,
        cache_dir=staging / "packages",
        execute_link_scripts=False,
        show_progress=True,
    )
