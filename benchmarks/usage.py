"""What a child process has used, as Linux counts it."""

import os
from pathlib import Path


def cpu_seconds(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    return _mib(process.popen.pid, "VmHWM:")


def resident_mib(process=None):
    """By default, of this process."""
    return _mib(process.popen.pid if process else "self", "VmRSS:")


def anonymous_mib(process):
    """Without the pages of files, which the kernel may take back and so hide a leak."""
    return _mib(process.popen.pid, "RssAnon:")


def _mib(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().partition(field)[2].split()[0]) / 1024
