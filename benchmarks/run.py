"""Run benchmark suites, and write their tables. A rerun does only what is missing.

python benchmarks/run.py --demos DIRECTORY [SUITE ...]
"""

import argparse
from functools import partial
from pathlib import Path

import ablation
import devices
import estimation
import overheads
import peer
import quality
import scaling
import verdicts
import worlds
from bench import Bench
from page import describe_origin, get_commit, publish_suite

SUITES = {
    **{name: partial(quality.measure_rewards, suite=name) for name in quality.TASK_GROUPS},
    "variants": quality.variants,
    "transfer": quality.transfer,
    "ablation": ablation.ablation,
    "estimation": estimation.estimation,
    "callback": quality.callback,
    "methods": quality.methods,
    "worlds": worlds.compare_on_worlds,
    "verdicts": verdicts.verdicts,
    **{name: partial(peer.compare_with_peer, suite=name) for name in peer.TASK_GROUPS},
    "overheads": overheads.overheads,
    "scaling": scaling.scaling,
    "devices": devices.devices,
}


def main():
    parser, commit = argparse.ArgumentParser(description=__doc__), get_commit()
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--demos", type=Path, required=True, help="a directory with TASK.npz for each task")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks", commit), help="holds the finished jobs")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: five on the classic tasks, and else three")
    agents = ["stock", "tuned"]
    parser.add_argument(
        "--agents", nargs="+", choices=agents, default=agents, help="to retrain, in the suites with a column for each"
    )
    parser.add_argument("--workers", type=int, default=-1)
    parser.add_argument("--ray", nargs="?", const="auto", metavar="ADDRESS")
    # A table of stored jobs may lack seeds, so it is never published.
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--stored-only", action="store_true", help="run nothing; tabulate what is on disk")
    mode.add_argument("--publish", action="store_true", help="write the tables and plots into docs/results.md")
    options = vars(parser.parse_args())
    suites, publish = options.pop("suites") or SUITES, options.pop("publish")
    bench = Bench(**options | {name: options[name].resolve() for name in ("demos", "out")})
    bench.out.mkdir(parents=True, exist_ok=True)
    for name in suites:
        if not (tables := SUITES[name](bench)):
            continue
        text = f"{tables}\n\n{describe_origin(commit)}"
        (bench.out / f"{name}.md").write_text(text + "\n")
        print(f"\n## {name}\n\n{text}", flush=True)
        if publish:
            publish_suite(name, text, bench.out / f"{name}.png")


if __name__ == "__main__":
    main()
