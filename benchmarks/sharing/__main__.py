"""Replay Microsoft's ITP trace through the engine on a virtual clock, with and without Queues."""

import argparse
import json
import sys
import time
from pathlib import Path

from benchmarks.sharing import report, trace
from benchmarks.sharing.figures import JOB_COLUMNS, figures_of, job_rows
from benchmarks.sharing.replay import Replay, ReplayError


def measure(jobs, policy, seed, options):
    """Return the result of one replay, and write it into the folder for results, if any."""
    started = time.process_time()
    replay = Replay(jobs, queues=policy == report.WITH, seed=seed).run()
    result = {"policy": policy, "seed": seed, "days": options.days, **figures_of(replay, jobs)}
    result["cpu_seconds"] = round(time.process_time() - started)
    print(json.dumps(result), file=sys.stderr)
    if options.results:
        stem = options.results / f"{policy}-{seed}"
        stem.with_suffix(".json").write_text(json.dumps(result, indent=1) + "\n")
        trace.write_csv(stem.with_suffix(".csv"), JOB_COLUMNS, job_rows(replay))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with jobs.csv and guarantees.csv")
    parser.add_argument(
        "--convert", type=Path, metavar="ARCHIVE",
        help="only write those two files, from the source's raw-traces.tar.gz",
    )  # fmt: skip
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], metavar="SEED")
    parser.add_argument("--days", type=float, help="only the jobs of the first so many days")
    parser.add_argument("--only", choices=report.POLICIES, help="only with, or without, Queues")
    parser.add_argument(
        "--results", type=Path, metavar="FOLDER",
        help="for each run, write its figures there as JSON, and its jobs as CSV",
    )  # fmt: skip
    options = parser.parse_args()
    try:
        if options.convert:
            trace.convert(options.convert, options.folder)
            return
        jobs = trace.read(options.folder, options.days)
        if options.results:
            options.results.mkdir(parents=True, exist_ok=True)
        policies = [options.only] if options.only else report.POLICIES
        results = [
            measure(jobs, each, seed, options) for seed in options.seeds for each in policies
        ]
    except (trace.TraceError, ReplayError, OSError) as error:
        sys.exit(str(error))
    print(report.table(results), end="")


if __name__ == "__main__":
    main()
