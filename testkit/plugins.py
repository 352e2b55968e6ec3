"""Third-party plugins for tests: packages that are really installed, and classes that are not."""

import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "rack-power"


def build_wheel(project, folder):
    """Build a copy of the project in `folder`, and return its wheel."""
    copy = shutil.copytree(project, folder / "project")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(command, cwd=copy, check=True, capture_output=True)
    (wheel,) = (copy / "dist").iterdir()
    return wheel


def install(project, folder):
    """Install the project from its wheel, and return the folder to put on the import path."""
    wheel, site = build_wheel(project, folder), folder / "site"
    command = [sys.executable, "-m", "pip", "install", "--no-index", "--target", site, wheel]
    subprocess.run(command, check=True, capture_output=True)
    return site


def package(folder, name, source, **entry_points):
    """Write an installed package of one module, without the seconds that a wheel takes."""
    (folder / f"{name}.py").write_text(source)
    (metadata := folder / f"{name}-1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    lines = (f"{key} = {name}:{value}\n" for key, value in entry_points.items())
    (metadata / "entry_points.txt").write_text("[berth.plugins]\n" + "".join(lines))


def enabling(name, args=None, **entry):
    """A configuration whose one profile enables a plugin."""
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": name, **entry}]}}}
    return {
        "profiles": [profile | ({"pluginConfig": [{"name": name, "args": args}]} if args else {})]
    }
