"""`report`."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from sb3_maxent.cli import options
from sb3_maxent.common.envs import NamedEnv, import_object
from sb3_maxent.common.extras import require
from sb3_maxent.common.files import write_atomically
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.evaluation.evaluate import evaluate_reward
from sb3_maxent.evaluation.report import Report
from sb3_maxent.experiments.run_directory import DEMONSTRATIONS, REWARD, RunDirectory
from sb3_maxent.rewards.reward import load_reward


def report(arguments: Namespace) -> None:
    for module in ("jinja2", "matplotlib"):
        require(module, "evaluation")
    source = Path(arguments.source) if arguments.source else None
    run = source if source and source.is_dir() else None
    paths = [*([run / REWARD] if run else [source] if source else []), *(arguments.reward or [])]
    demos = arguments.demos or (run and run / DEMONSTRATIONS)
    named = options.make_named_env(arguments) if arguments.env else run and _read_recorded_env(run)
    if not (paths and demos and named):
        raise ValueError("Give a run directory, or a reward file with --demos and --env.")
    rewards = [load_reward(path, features=arguments.features and import_object(arguments.features)) for path in paths]
    # Standard output is for the JSON alone.
    with redirect_stdout(sys.stderr):
        env = named()
        episodes = load_demonstrations(demos, env, **options.get_read_options(arguments))
        print("Training new agents on the reward alone...")
        evaluation = evaluate_reward(
            rewards,
            named,
            episodes,
            **{name: getattr(arguments, name) for name in ("seed", "steps", "agent_count", "workers")},
        )
        page = Report(evaluation, rewards[0], env, title=f"{Path(paths[0]).name} on {named.name}", run_dir=run)
    if arguments.json:
        print(json.dumps(page.to_json(), indent=2))
    if arguments.out or not arguments.json:
        out = arguments.out or (run or Path()) / "report.html"
        write_atomically(out, page.to_html())
        print(f"{evaluation}\nWrote {out}", file=sys.stderr if arguments.json else sys.stdout)


def _read_recorded_env(run: Path) -> NamedEnv:
    record = RunDirectory(run).load_record()
    named = NamedEnv(**record["notes"].get("env", {"name": record["env"]["id"], "kwargs": record["env"]["kwargs"]}))
    if ":" in named.name:
        raise ValueError(f"The run's env is in a module, which is only imported if you ask: pass --env {named.name}.")
    return named
