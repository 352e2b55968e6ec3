"""Put the results that benchmarks.sharing wrote into the docs, as a table and a chart."""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.chart import BLUE, GREY, bar_chart
from benchmarks.docs import DOCS, replace_table
from benchmarks.sharing.figures import LONG

WITHOUT, WITH = POLICIES = "without", "with"
_SERIES = {WITHOUT: ("Without Queues", GREY), WITH: ("With Queues", BLUE)}
#: By figure: its name in the table, and its format.
_ROWS = {
    "within": ("Jobs within their guarantee", "{:,.0f}"),
    "within_p99": ("Their wait: p99", "{:,.1f} min"),
    "mean": ("All jobs' wait: mean", "{:,.1f} min"),
    "big_mean": ("Big jobs' wait: mean", "{:,.1f} min"),
    "big_p99": ("Big jobs' wait: p99", "{:,.0f} min"),
    "big_within": ("Big jobs within their guarantee", "{:,.0f}"),
    "big_within_long": (f"Those that waited over {LONG} minutes", "{:,.0f}"),
    "big_within_longest": ("Their longest wait", "{:,.0f} min"),
    "allocated": ("GPUs allocated", "{:.2f}%"),
    "lost": ("Work lost", "{:.2f}%"),
    "evictions": ("Evictions of jobs", "{:,.0f}"),
}
#: By figure: its target, and whether a value with Queues meets it, given the value without.
_TARGETS = {
    "within_p99": ("2 min at most", lambda value, _: value <= 2),
    "mean": ("10% longer at most", lambda value, without: value <= 1.1 * without),
    "allocated": ("Within half a point", lambda value, without: abs(value - without) <= 0.5),
    "lost": ("0.5% at most", lambda value, _: value <= 0.5),
}
_BARS = {
    "within_p99": "Within a guarantee, p99",
    "mean": "All jobs, mean",
    "big_mean": "Big jobs, mean",
}


def table(results):
    """Return a Markdown table of each policy's means over its seeds, with the targets."""
    means = _means(results)
    rows = [["", *(_SERIES[policy][0] for policy in means), "Target"]]
    rows.append(["---", *["--:"] * len(means), "---"])
    for figure, (name, form) in _ROWS.items():
        verdict = ""
        if figure in _TARGETS and len(means) == len(POLICIES):
            target, is_met = _TARGETS[figure]
            met = is_met(means[WITH][figure], means[WITHOUT][figure])
            verdict = f"{target}: {'met' if met else '**missed**'}"
        rows.append([name, *(form.format(each[figure]) for each in means.values()), verdict])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def chart(results):
    means = _means(results)
    groups = {name: {p: means[p][figure] for p in means} for figure, name in _BARS.items()}
    title = "Minutes that jobs wait in a cluster of ten teams (fewer is better)"
    return bar_chart(title, _SERIES, groups, left=182, digits=1)


def _means(results):
    runs = {policy: [each for each in results if each["policy"] == policy] for policy in POLICIES}
    return {
        policy: {figure: fmean(each[figure] for each in some) for figure in _ROWS}
        for policy, some in runs.items()
        if some
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the folder that was given as --results")
    folder = parser.parse_args().results
    paths = (path for policy in POLICIES for path in folder.glob(f"{policy}-*.json"))
    results = [json.loads(path.read_text()) for path in paths]
    seeds = [sorted(each["seed"] for each in results if each["policy"] == p) for p in POLICIES]
    if not results or seeds[0] != seeds[1]:
        sys.exit(f"{folder} needs the same seeds without and with Queues: it has {seeds}")
    if any(each["days"] is not None for each in results):
        sys.exit(f"{folder} has a run with --days, and the docs describe the whole trace")
    which = f"Means over seeds {', '.join(map(str, seeds[0]))}"
    caption = which if len(seeds[0]) > 1 else f"Seed {seeds[0][0]}"
    replace_table("benchmarks.sharing.report", f"{table(results)}\n{caption}.\n")
    (DOCS / "queues.svg").write_text(chart(results))


if __name__ == "__main__":
    main()
