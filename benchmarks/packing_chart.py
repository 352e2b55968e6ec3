"""Draw the CSV that benchmarks.packing prints, from standard input, as an SVG of bars."""

import csv
import statistics
import sys
from collections import defaultdict

from benchmarks.chart import BLUE, DARK_GREY, GREY, bar_chart

_SERIES = {
    "kube-scheduler": ("kube-scheduler", GREY),
    "kube-scheduler-packing": ("kube-scheduler, MostAllocated", DARK_GREY),
    "berth": ("Berth", BLUE),
}


def main():
    runs = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(sys.stdin):
        if row["scheduler"] in _SERIES:
            runs[row["list"]][row["scheduler"]].append(int(row["idle_gpus"]))
    if not runs:
        sys.exit("no runs on standard input: pipe benchmarks.packing into this")
    idle = {
        pod_list: {name: statistics.mean(values) for name, values in each.items()}
        for pod_list, each in runs.items()
    }
    print(bar_chart("GPUs left idle while pods wait (fewer is better)", _SERIES, idle), end="")


if __name__ == "__main__":
    main()
