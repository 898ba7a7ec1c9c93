"""`n_envs`, and new agents in other processes."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from toy_envs import Runner, random_steps, true_return

from sb3_maxent import MaxEntIRL, evaluate_reward, load_reward, record_demonstrations
from sb3_maxent.cli.main import main
from sb3_maxent.common.envs import make_portable
from sb3_maxent.solvers.factory import make_tuned_solver

SCRIPT = """
import gymnasium as gym
from sb3_maxent import MaxEntIRL, record_demonstrations
gym.register("Local-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=20)
demos = record_demonstrations(lambda _: [1.0], "Local-v0", episodes=2, seed=0)
print("steps", MaxEntIRL(lambda: gym.make("Local-v0"), demos, n_envs=2, seed=0).learn(200).steps)
"""


@pytest.fixture(scope="module")
def demos():
    return record_demonstrations(Runner.expert, Runner, seed=0)


def test_eight_envs_learn_the_task_with_fewer_updates_and_a_seed_repeats(demos):
    first, second = (MaxEntIRL(Runner, demos, n_envs=8, seed=0).learn() for _ in range(2))
    steps = random_steps(Runner())
    np.testing.assert_array_equal(first.reward(*steps), second.reward(*steps))
    assert first.agent.batch_size == 192 and first.steps / 5 < first.agent._n_updates < first.steps / 3
    assert true_return(Runner(), first.agent) > 0.9 * true_return(Runner(), Runner.expert)


def test_a_script_needs_no_main_guard_and_its_own_ids_reach_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("steps 200\n", "")


def test_an_instance_is_never_copied(demos):
    env = Runner()
    assert make_portable(lambda: env) is None
    for source, options in ((env, {}), (lambda: env, {}), (Runner, {"agent": PPO("MlpPolicy", env)})):
        with pytest.raises(ValueError, match="n_envs"):
            MaxEntIRL(source, demos, n_envs=2, **options)
    with pytest.raises(ValueError, match="n_envs"):
        MaxEntIRL(Runner, demos, n_envs=0)


def test_the_command_takes_n_envs_and_resumes_with_as_many(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_demonstrations(Runner.expert, Runner, "demos.npz", episodes=2, seed=0)
    train = "train --env toy_envs:Runner --demos demos.npz --out run --quiet --episode-weights 1 2 --steps"
    assert main(f"{train} 200 --n-envs 2".split()) == main(f"{train} 600 --n-envs 2 --resume".split()) == 0
    assert load_reward("run/reward.safetensors").steps == 600
    assert main(f"{train} 800 --resume".split()) == 1 and "started with 2 envs" in capsys.readouterr().err


def test_three_agents_give_the_same_verdict_in_any_number_of_processes(demos):
    def reward(state, action, next_state, done):
        return 1 + state[:, 0] - np.abs(state[:, 1])

    serial, parallel = (evaluate_reward(reward, Runner, demos, steps=3000, workers=count) for count in (1, 2))
    low, high = serial.closeness_range
    assert serial.to_json() == parallel.to_json() and low < serial.closeness < high and "3 agents" in str(serial)
    assert torch.equal(serial.agent.policy.actor.flat, parallel.agent.policy.actor.flat)
    with pytest.raises(ValueError, match="agent_count"):
        evaluate_reward(reward, Runner, demos, agent=serial.agent, agent_count=2)


def test_auto_keeps_a_small_solver_on_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert make_tuned_solver(Runner(), device="auto").device.type == "cpu"
