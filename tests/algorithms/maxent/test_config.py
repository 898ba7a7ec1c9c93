import json
from dataclasses import FrozenInstanceError, asdict
from functools import partial

import numpy as np
import pytest
from stable_baselines3 import PPO
from toy_envs import Corridor, Ledge, Runner, random_steps

from sb3_maxent import MaxEntConfig, MaxEntIRL, MaxEntIRLCallback, MaxMargin, load_reward, record_demonstrations
from sb3_maxent.algorithms.registry import METHODS, get_method_class
from sb3_maxent.cli.main import main


@pytest.fixture(scope="module")
def demos():
    return record_demonstrations(lambda _: 1, Ledge, seed=0)


# test_estimation.py has the prior.
@pytest.mark.parametrize("name", [name for name in asdict(MaxEntConfig()) if name != "prior_std"])
def test_every_field_changes_the_result(name, demos):
    env = (
        Ledge
        if name in ("terminal_learning_rate", "goal_margin", "survival_ratio", "discrete_scale_factor")
        else Runner
    )
    demos = record_demonstrations(Runner.expert, Runner, episodes=2, seed=0) if env is Runner else demos
    if name == "network_exponent":
        # An additive model cannot explain a task on categories.
        env = partial(Corridor, "discrete", "unit-box")
        demos = record_demonstrations((corridor := env()).expert, corridor, seed=0)

    def learn(config):
        irl = MaxEntIRL(env, demos, seed=0, config=config).learn(600)
        # The solver's reward always holds the network, and the final one only where it is needed.
        rewards = irl.reward, irl.callback.reward_trainer.compute_solver_reward
        values = [reward(*random_steps(env())) for reward in rewards]
        return irl.agent.policy.critic.flat if name == "solver_learning_rate" else values

    assert not np.allclose(
        learn(MaxEntConfig()), learn(MaxEntConfig(**{name: 0.5 if name != "survival_weight" else 0.001}))
    )


@pytest.mark.parametrize("values", [{"gamma": 1}, {"reward_learning_rate": 0}, {"gradient_penalty": "high"}])
def test_a_config_is_validated_and_frozen(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        MaxEntConfig(**values)
    with pytest.raises(FrozenInstanceError):
        MaxEntConfig().gamma = 0.5


def test_gamma_reaches_the_agent_and_the_reward_and_contradictions_are_refused(demos):
    for method in (
        MaxEntIRL(Ledge, demos, gamma=0.9),
        MaxEntIRL(Ledge, demos, gamma=0.9, agent=PPO),
        MaxMargin(Ledge, demos, gamma=0.9),
    ):
        assert method.agent.gamma == method.reward.gamma == 0.9
    with pytest.raises(ValueError, match="contradicts"):
        MaxEntIRL(Ledge, demos, gamma=0.9, config=MaxEntConfig(gamma=0.8))
    with pytest.raises(ValueError, match=r"agent's gamma is 0\.99"):
        PPO("MlpPolicy", Ledge()).learn(1, callback=MaxEntIRLCallback(demos, config=MaxEntConfig(gamma=0.9)))


@pytest.mark.parametrize("name", METHODS)
def test_a_misspelt_option_names_the_class_that_was_called(name, demos):
    with pytest.raises(TypeError, match=f"^{METHODS[name]}.__init__.*'sede'"):
        get_method_class(name)(Ledge, demos, sede=0)


def test_a_run_stores_its_config_and_resumes_with_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_demonstrations(lambda _: 1, Ledge, "demos.npz", seed=0)
    train = "train --env toy_envs:Ledge --demos demos.npz --out run --quiet --steps"
    assert main(f"{train} 16 --gamma 0.9 --solver-learning-rate 0.01".split()) == 0
    expected = MaxEntConfig(gamma=0.9, solver_learning_rate=0.01)
    assert json.loads((tmp_path / "run/run.json").read_text())["config"] == asdict(expected)
    assert main(f"{train} 32 --resume".split()) == 0 and load_reward("run/reward.safetensors").gamma == 0.9
    assert MaxEntIRL(Ledge, "demos.npz", run_dir="run", resume=True).agent.learning_rate == 0.01
    assert (
        main(f"{train} 48 --resume --gamma 0.8".split()) == main(f"{train} 8 --method cloning --gamma 0.9".split()) == 1
    )
    assert "started with gamma=0.9" in (errors := capsys.readouterr().err) and "not apply to cloning" in errors


def test_the_default_rewards_constants_are_refused_for_a_reward_of_the_users_own(demos):
    with pytest.raises(ValueError, match="`sparsity` does not apply"):
        MaxEntIRL(Ledge, demos, features=lambda obs, action: obs, config=MaxEntConfig(sparsity=0.1))
