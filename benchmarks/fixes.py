"""How often the first fix undoes planted mistakes, and whether kube-scheduler binds each patch."""

import argparse
import sys

from tests.advice.planted import examine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    report = examine(options.pods, options.seed)
    for planted, summary in report.misses:
        print(f"missed {' and '.join(planted)}: {summary}")
    for pod, fix in report.unbound:
        print(f"not bound after {fix.summary} {pod}")
    print(f"{report.pods} pods, {report.mistakes.total()} mistakes of {len(report.mistakes)} kinds")
    print(f"first fix touches only planted fields: {report.on_target / report.pods:.1%}")
    print(f"first fix gives back the very pod: {report.restored / report.pods:.1%}")
    bound = report.patches - len(report.unbound)
    print(f"patches bound by kube-scheduler: {bound} of {report.patches}")
    sys.exit(bool(report.unbound))


if __name__ == "__main__":
    main()
