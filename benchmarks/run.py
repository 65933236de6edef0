"""Measure Sweepery beside other engines, and write the tables and the plot of docs/performance.md.

A measure is PART:SUBJECT, such as noops:joblib. NAME is a measure, a part or a subject; with none, all are run.
New figures replace those of the same measures, and the others are kept.
"""

import argparse
import json
import signal
import sys
import time
from pathlib import Path

from harness import catalogue, isolation, plot, report
from harness.plan import Plan

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Measures: {', '.join(catalogue.MEASURES)}.")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, written to build/bench and not to the docs")
    parser.add_argument("--repeats", type=int, metavar="N", help="runs behind each median (3; with --quick, 1)")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="write the figures, page and plot here")
    parser.add_argument("--report", action="store_true", help="measure nothing: write the page from the kept figures")
    parser.add_argument(
        "--beside", type=Path, metavar="CHECKOUT", help="an earlier release with a .venv, for `traffic`"
    )
    args = parser.parse_args()
    beside = args.beside and args.beside.absolute() / ".venv" / "bin" / "python"
    if beside and not beside.exists():
        parser.error(f"--beside needs a checkout with its environment, and there is no {beside}")
    if args.repeats is not None and args.repeats < 1:
        parser.error("--repeats must be at least 1")
    if args.report and (args.names or args.repeats):
        parser.error("--report measures nothing, so it takes no NAME and no --repeats")
    try:
        chosen = {} if args.report else catalogue.select(args.names)
    except LookupError as error:
        parser.error(str(error))
    if chosen and (obstacle := isolation.obstacle()):
        parser.error(obstacle)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are stopped
    plan = Plan(quick=args.quick, repeats=args.repeats or (1 if args.quick else 3), beside=beside and str(beside))
    folder = args.output or (ROOT / "build" / "bench" if args.quick else None)
    kept, pages = (folder or ROOT / "benchmarks") / "figures.json", folder or ROOT / "docs"
    pages.mkdir(parents=True, exist_ok=True)
    figures = json.loads(kept.read_text()) if kept.exists() else {}
    failed, began = [], time.monotonic()
    for subject, parts in chosen.items():
        start = time.monotonic()
        print(f"{subject} ({', '.join(parts)}) ... ", end="", file=sys.stderr, flush=True)
        found = isolation.measure(subject, parts, plan)
        failed += [name for name, each in found.items() if "failed" in each]
        figures |= found
        kept.write_text(json.dumps(figures, indent=1, sort_keys=True) + "\n")
        print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)

    tables = report.tables(figures)
    print("\n\n".join(tables.values()))
    report.write(pages / "performance.md", tables)
    plot.draw(figures, pages / "images" / "efficiency.png")
    print(f"\nTook {time.monotonic() - began:.0f} s. The figures are in {kept}.", file=sys.stderr)
    if failed:
        print(f"These failed: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except report.PageError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("\nStopped. The finished measures are kept, and --report writes their tables.", file=sys.stderr)
        sys.exit(130)
