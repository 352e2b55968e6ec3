"""Draw the CSV that benchmarks.packing prints, from standard input, as an SVG of bars."""

import csv
import statistics
import sys
from collections import defaultdict

_SERIES = {
    "kube-scheduler": ("kube-scheduler", "#9aa4af"),
    "kube-scheduler-packing": ("kube-scheduler, MostAllocated", "#57606a"),
    "berth": ("Berth", "#0969da"),
}
_WIDTH, _LEFT, _LONGEST, _TOP = 720, 110, 540, 76
_BAR, _GAP = 20, 18


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def bar(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def chart(idle):
    """`idle` holds the figures of each pod list, by scheduler."""
    scale = _LONGEST / max(1, *(value for each in idle.values() for value in each.values()))
    height = _TOP + len(idle) * (len(_SERIES) * _BAR + _GAP)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">'
    )
    yield bar(0, 0, _WIDTH, height, "#fff")
    yield text(16, 28, "GPUs left idle while pods wait (fewer is better)", 'font-size="16"')
    x = _LEFT
    for label, colour in _SERIES.values():
        yield bar(x, 46, 12, 12, colour) + text(x + 18, 57, label)
        x += 44 + 7 * len(label)
    y = _TOP
    for pod_list, figures in idle.items():
        yield text(_LEFT - 10, y + _BAR + 14, pod_list, 'text-anchor="end"')
        for name, (_, colour) in _SERIES.items():
            if name in figures:
                width = max(1, figures[name] * scale)
                yield bar(_LEFT, y, width, _BAR - 3, colour)
                yield text(_LEFT + width + 6, y + 13, f"{figures[name]:,.0f}")
            y += _BAR
        y += _GAP
    yield "</svg>"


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
    print(*chart(idle), sep="\n")


if __name__ == "__main__":
    main()
