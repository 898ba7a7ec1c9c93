"""Every example, and every Python snippet in the README and the manual, runs at a small budget."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import random_steps

from sb3_maxent import MaxEntIRL, load_demonstrations, load_reward, record_demonstrations, save_demonstrations
from sb3_maxent.data.replay import read_transitions
from sb3_maxent.data.types import Transitions
from sb3_maxent.scripted import balance

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))) if "```python" in page.read_text()
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def skip_without_imitation(path):
    if "imitation" in path.name and not importlib.util.find_spec("imitation"):
        pytest.skip("imitation runs on its own pinned stack: make test-imitation")


def prefers_demonstrations(reward, demos, env_id):
    return reward(*Transitions.of(load_demonstrations(demos))).mean() > reward(*random_steps(gym.make(env_id))).mean()


def trained_on_reward(agent, reward):
    steps = read_transitions(agent.replay_buffer, np.arange(100), np.zeros(100, int))
    return np.allclose(agent.replay_buffer.rewards[:100, 0], reward(*steps), atol=1e-4)


# For each example: its budget, and a check of its variables and its output.
EXAMPLE_CHECKS = {
    "callback_on_ppo": (
        200,
        lambda v, _: prefers_demonstrations(load_reward("cartpole_reward.safetensors"), v.demos, "CartPole-v1"),
    ),
    "car_following": (
        60,
        lambda v, _: (
            [row.estimate for row in v.irl.summarize_weights().values()] == pytest.approx([-0.1, -0.5, -1], 0.3)
        ),
    ),
    "deep_maxent_worlds": (
        10,
        lambda v, out: f"deep: {v.results['deep'][1]:.1f}" in out and Path("worlds.png").exists(),
    ),
    "exact_gridworld": (
        200,
        lambda v, _: v.irl.policy[0].argmax(axis=1).tolist() == v.careful and v.irl.reward[15] > 0,
    ),
    "imitation_both_ways": (200, lambda v, _: prefers_demonstrations(v.reward, v.trajectories, "CartPole-v1")),
    "linear_reward": (600, lambda v, out: float(re.search(r"height (\S+)", out)[1]) > 0),
    "retrain": (
        400,
        lambda v, _: prefers_demonstrations(load_reward("acrobot_reward.safetensors"), v.demos, "Acrobot-v1"),
    ),
    "transfer": (200, lambda v, _: v.reward.inputs == ("obs",) and trained_on_reward(v.agent, v.reward)),
}
# For each page: a check of its snippets' variables.
SNIPPET_CHECKS = {
    "own-env": lambda v: v.result.verdict == "good" and abs(v.episode.observations[-1, 0] - 21) < 1,
    "weights": lambda v: all(
        v.summary[name].lower < weight < v.summary[name].upper
        for name, weight in (("mileage", -0.2), ("replacement", -4))
    ),
    "goals": lambda v: "distance between achieved_goal" in v.reward.describe() and v.distance < 0.2,
    "README": lambda v: v.reward.steps == 160 and prefers_demonstrations(v.reward, v.demos, "Pendulum-v1"),
    "data": lambda v: (
        v.irl.reward.inputs == ("obs",) and list(map(len, load_demonstrations("recorded.npz"))) == [200] * 2
    ),
    "estimation": lambda v: v.summary["feature_0"].lower < 1 < v.summary["feature_0"].upper,
    "imitation": lambda v: v.reward.inputs == ("obs", "action", "next_obs") and len(v.trajectories) == 3,
    "judging": lambda v: v.result.verdict == "inconclusive" and Path("reward.png").exists(),
    "method": lambda v: v.exact.reward.argmax() == 15,
    "methods": lambda v: "z(obs_0)" in v.method.reward.describe(),
    "runs": lambda v: v.irl.reward.steps == 2 * 2048 and [o.result["seed"] for o in v.outcomes.values()] == [0, 1],
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, monkeypatch, capsys):
    skip_without_imitation(example)
    budget, check = EXAMPLE_CHECKS[example.stem]
    monkeypatch.setattr(sys, "argv", [str(example), str(budget)])
    variables = SimpleNamespace(**runpy.run_path(str(example), run_name="__main__"))
    printed = capsys.readouterr().out
    assert check(variables, printed) and "nan" not in printed


@pytest.mark.parametrize("world", ["objectworld", "binaryworld"])
def test_deep_maxent_beats_linear_on_the_training_world_and_on_new_ones(world):
    example = runpy.run_path(str(ROOT / "examples/deep_maxent_worlds.py"))
    runs = [example["compare"](example[world], 300, seed)[0] for seed in range(2)]
    deep, linear = (np.mean([results[name][1:] for results in runs], axis=0) for name in ("deep", "linear"))
    assert (deep < linear / 2).all()


def test_rl_zoo_takes_the_wrapper_from_its_yaml():
    MaxEntIRL("CartPole-v1", record_demonstrations(balance, "CartPole-v1", episodes=1)).learn(200).reward.save(
        "cartpole_reward.safetensors"
    )
    options = f"--algo ppo --env CartPole-v1 --conf-file {ROOT}/examples/rl_zoo.yml --eval-freq -1 -n 100"
    printed = subprocess.run([sys.executable, "-m", "rl_zoo3.train", *options.split()], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert "sb3_maxent.LearnedReward" in printed.stdout and list(Path("logs").rglob("CartPole-v1.zip"))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_snippets(page, pendulum_demos):
    """A page's snippets share one namespace, and find Pendulum demonstrations in expert.npz."""
    skip_without_imitation(page)
    save_demonstrations(pendulum_demos[:3], "expert.npz")
    namespace = {}
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(re.sub(r"\b\d+_000\b", "160", snippet), namespace)
    assert SNIPPET_CHECKS[page.stem](SimpleNamespace(**namespace))
