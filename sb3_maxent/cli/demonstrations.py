"""`record` and `inspect`."""

from argparse import Namespace

from sb3_maxent.cli import options
from sb3_maxent.common.envs import import_object
from sb3_maxent.data.recording import record_demonstrations
from sb3_maxent.data.summary import summarize_demonstrations


def record(arguments: Namespace) -> None:
    if not arguments.model and (arguments.algo or arguments.vec_normalize or arguments.stochastic):
        raise ValueError("--algo, --vec-normalize and --stochastic apply to --model only. Leave them out.")
    env = options.make_named_env(arguments, **({"render_mode": "rgb_array"} if arguments.keyboard else {}))()
    policy, normalizer = import_object(arguments.policy) if arguments.policy else "keyboard", None
    if arguments.model:
        # Only this needs torch.
        from sb3_maxent.integrations.agents import load_agent, load_normalizer

        policy = load_agent(arguments.model, arguments.algo)
        normalizer = load_normalizer(arguments.vec_normalize, policy, env)
    episodes = record_demonstrations(
        policy,
        env,
        arguments.out,
        episodes=arguments.episodes,
        seed=arguments.seed,
        deterministic=not arguments.stochastic,
        vec_normalize=normalizer,
        max_steps=arguments.max_steps,
        keys_to_action=options.merge_assignments(arguments.keys) or None,
    )
    print(f"Recorded {len(episodes)} episodes, {sum(map(len, episodes))} steps, in {arguments.out}")


def inspect(arguments: Namespace) -> int:
    env = options.make_named_env(arguments) if arguments.env else None
    text, usable = summarize_demonstrations(arguments.demos, env, **options.get_read_options(arguments))
    print(text)
    return int(not usable)
