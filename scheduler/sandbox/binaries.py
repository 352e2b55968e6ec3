"""Programs from conda-forge, fetched once into the user's cache directory."""

import asyncio
import fcntl
import importlib.util
import os
import platform
import shutil
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

from scheduler.model.errors import UserError

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"


def etcd() -> Path:
    return fetch("etcd", ETCD_VERSION) / "etcd"


def server(component: str, version: str = KUBERNETES_VERSION) -> Path:
    """The path of kube-apiserver, kube-controller-manager or kube-scheduler."""
    return fetch("kubernetes-server", version) / component


def kubectl(version: str = KUBERNETES_VERSION) -> Path:
    return fetch("kubernetes-client", version) / "kubectl"


def cache_directory() -> Path:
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
    from rattler.install import InstallerReporter

    class Reporter(InstallerReporter):
        """Shows the downloads of a package and of what it depends on as one bar."""

        def __init__(self, progress: Progress, bar: TaskID) -> None:
            self._progress = progress
            self._bar = bar
            self._received: dict[int, int] = {}

        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            self._received[download_idx] = progress
            self._progress.update(self._bar, completed=sum(self._received.values()))

    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task(f"Fetching {spec.replace('==', ' ')}", total=None)
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        progress.update(bar, total=sum(record.size or 0 for record in records))
        await rattler.install(
            records,
            staging / "prefix",
            alternative_target_prefix=prefix,
            cache_dir=staging / "packages",
            execute_link_scripts=False,
            # The protocol's empty methods are defaults, which mypy takes to be abstract.
            reporter=Reporter(progress, bar),  # type: ignore[abstract]
        )
