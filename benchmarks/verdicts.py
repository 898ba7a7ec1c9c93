"""Does `evaluate_reward` agree with the retrain score, without seeing the true reward?"""

import numpy as np
from jobs import RETRAIN_SEED_OFFSET, learn, load_variant, retrain
from tasks import CLASSIC, TASKS

from sb3_maxent import MaxEntIRL, MaxMargin, evaluate_reward, load_reward, record_demonstrations
from sb3_maxent.evaluation.comparison import format_markdown_table

TUNED_ON = ("Pendulum-v1", "CartPole-v1")
WRITTEN_KINDS = ("true", "flipped", "constant", "random", "stillness")
CLASSIC_KINDS = ("ours", "unshaped", "stopped early", "actions only", "max-margin", "first action", "last action")
KINDS = dict.fromkeys(CLASSIC, CLASSIC_KINDS + WRITTEN_KINDS)
KINDS |= {name: (*KINDS[name], "30% idle", "30% random") for name in ("Pendulum-v1", "Acrobot-v1")}
KINDS |= {"PointMaze": ("ours", "without actions", "goal hidden", "last action", "constant")}
KINDS |= {"reach-v3": ("ours", "goal hidden"), "button-press-v3": ("ours",)}
HIDDEN_GOALS = {"PointMaze": ["desired_goal"], "reach-v3": [36, 37, 38]}
VARIANTS = ("without actions", "30% idle", "30% random")
VERDICTS = ("good", "weak", "bad", "inconclusive")
BRIEF_STEPS = 1500

TRUE_REWARDS = {
    "Pendulum-v1": lambda s, a, n, d: -(np.arctan2(s[:, 1], s[:, 0]) ** 2 + 0.1 * s[:, 2] ** 2 + 0.001 * a[:, 0] ** 2),
    "CartPole-v1": lambda s, a, n, d: np.ones(len(d)),
    "Acrobot-v1": lambda s, a, n, d: d - 1.0,
    "MountainCar-v0": lambda s, a, n, d: -np.ones(len(d)),
}


def build_written_reward(kind, name, demos):
    if kind == "constant":
        # A positive constant rewards survival alone, which is CartPole's true reward; there it is 0.
        return lambda s, a, n, d: np.full(len(d), float(name != "CartPole-v1"))
    true, std = TRUE_REWARDS[name], np.concatenate([demo.observations for demo in demos]).std(axis=0)
    direction = np.random.default_rng(0).normal(size=len(std)) / std / np.sqrt(len(std))
    return {
        "true": true,
        "flipped": lambda *step: -true(*step),
        "random": lambda s, a, n, d: np.sin(s @ direction + 2),
        "stillness": lambda s, a, n, d: -np.abs((n - s) / std).mean(axis=1),
    }[kind]


def learn_reward(kind, name, demos, ours_path):
    """All but our own and its variants are learned badly on purpose."""
    env = TASKS[name].make_env()
    if kind in ("ours", "unshaped"):
        return load_reward(ours_path) if kind == "ours" else load_reward(ours_path).without_shaping()
    if kind == "max-margin":
        return MaxMargin(env, demos, seed=0).learn(BRIEF_STEPS // 2).reward
    if kind.endswith(" action"):
        # From the wrong demonstrations: those of a policy that holds one action.
        space = env.action_space
        actions = (space.low, space.high) if space.shape else (0, space.n - 1)
        demos = record_demonstrations(lambda _: actions[kind == "last action"], env, seed=0)
    options = {"actions only": {"inputs": ["action"]}, "goal hidden": {"ignore": HIDDEN_GOALS.get(name)}}
    steps = None if kind in VARIANTS else 300 if kind == "stopped early" else BRIEF_STEPS
    return MaxEntIRL(env, demos, seed=0, **options.get(kind, {})).learn(steps).reward


def judge_reward(kind, name, demos_path, ours_path):
    """The retrain score is that of a fourth tuned agent, which the verdict did not see."""
    task, steps = TASKS[name], 8000 if name in CLASSIC else 20_000
    demos = load_variant(name, demos_path, kind if kind in VARIANTS else "")
    is_written = kind in WRITTEN_KINDS
    reward = build_written_reward(kind, name, demos) if is_written else learn_reward(kind, name, demos, ours_path)
    figures = evaluate_reward(reward, task.make_env, demos, seed=0, steps=steps, workers=1).to_json()
    return figures | {"score": task.score(retrain(name, RETRAIN_SEED_OFFSET, "tuned", reward, steps)["return"])}


def verdicts(bench):
    names = bench.among(KINDS)
    bench.learn(learn, {("maxent", name, 0): {} for name in names})
    paths = {
        name: dict(name=name, demos_path=bench.demos_path(name), ours_path=bench.reward_path(("maxent", name, 0)))
        for name in names
    }
    calls = {
        ("judge", name, kind): (judge_reward, paths[name] | {"kind": kind}) for name in names for kind in KINDS[name]
    }
    judged = {key[1:]: figures for key, figures in bench.run(calls).items() if figures}
    tuned = {case: figures for case, figures in judged.items() if case[0] in TUNED_ON}
    print(f"The thresholds were set on these, which are not published:\n\n{_format_confusion(tuned)}")
    reported = {case: figures for case, figures in judged.items() if case not in tuned}
    return f"{len(reported)} rewards on {', '.join(dict(list(reported)))}:\n\n{_format_confusion(reported)}"


def _format_confusion(cases):
    bands = {"over 0.9": (0.9, np.inf), "0.5 to 0.9": (0.5, 0.9), "under 0.5": (-np.inf, 0.5)}
    rows, disagreements = [], []
    for band, (low, high) in bands.items():
        inside = {case: figures for case, figures in cases.items() if low <= figures["score"] < high}
        counts = [sum(figures["verdict"] == verdict for figures in inside.values()) for verdict in VERDICTS]
        rows.append([band, *map(str, [*counts, sum(kind not in WRITTEN_KINDS for _, kind in inside)])])
        disagreements += [
            f"{name}, {kind}: score {figures['score']:.2f}, closeness {figures['closeness']:.2f}, {figures['verdict']}"
            for (name, kind), figures in inside.items()
            if band != "0.5 to 0.9" and (figures["verdict"] == "good") != (band == "over 0.9")
        ]
    table = format_markdown_table(["retrain score", *VERDICTS, "of which learned"], rows)
    return f"{table}\n\nDisagreements: {'; '.join(disagreements) or 'none'}."
