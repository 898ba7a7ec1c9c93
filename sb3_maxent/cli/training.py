"""`train` and `compare`."""

from argparse import Namespace
from dataclasses import asdict

from sb3_maxent.algorithms.likelihood.summary import WeightSummary
from sb3_maxent.algorithms.registry import check_options, get_method_class
from sb3_maxent.cli import options
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.evaluation.comparison import compare_methods, format_comparison


def train(arguments: Namespace) -> None:
    check_options([arguments.method], settings := options.get_reward_options(arguments))
    named = options.make_named_env(arguments)
    env = named()
    method = get_method_class(arguments.method)(
        named if arguments.n_envs else env,
        load_demonstrations(arguments.demos, env, **options.get_read_options(arguments)),
        seed=arguments.seed,
        device=arguments.device,
        run_dir=arguments.out,
        resume=arguments.resume,
        overwrite=arguments.overwrite,
        notes={"env": asdict(named)},
        **settings,
    )
    reward = method.learn(arguments.steps, progress_bar=not arguments.quiet).reward
    if reward is None:
        print(f"Saved agent.zip in {arguments.out}. Cloning learns no reward.")
        return
    if reward.weight_summary:
        print(WeightSummary.from_list(reward.weight_summary))
    else:
        reward.describe()
    print(f"Saved reward.safetensors and agent.zip in {arguments.out}. Judge it: sb3-maxent report {arguments.out}")


def compare(arguments: Namespace) -> int:
    env = options.make_named_env(arguments)
    outcomes = compare_methods(
        env,
        load_demonstrations(arguments.demos, env, **options.get_read_options(arguments)),
        arguments.out,
        **{name: getattr(arguments, name) for name in ("methods", "seeds", "steps", "eval_steps", "workers", "ray")},
        **options.get_reward_options(arguments),
    )
    print(format_comparison(outcomes))
    return int(any(outcome.error for by_seed in outcomes.values() for outcome in by_seed.values()))
