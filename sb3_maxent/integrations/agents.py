"""Make, check and load users' SB3 agents."""

import importlib
import json
import zipfile
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.envs import drop_unsupported_keys
from sb3_maxent.common.vec_envs import normalize_observations
from sb3_maxent.integrations.sb3 import was_trained_with_normalizer
from sb3_maxent.solvers.factory import get_policy_name, make_tuned_solver
from sb3_maxent.solvers.soft_actor_critic import SoftActorCritic
from sb3_maxent.solvers.soft_q import SoftQ

# Policies that are defined outside their algorithm's package.
_ALGORITHM_OF_PACKAGE = {"common": "ppo", "maskable": "maskableppo", "recurrent": "recurrentppo"}
_TUNED = {"soft_actor_critic": SoftActorCritic, "soft_q": SoftQ}


def load_agent(path: str, algorithm: str | None = None) -> Any:
    """The class comes from `algorithm`, or else from the policy's module. Any on-policy agent acts as a PPO does."""
    try:
        with zipfile.ZipFile(path) as archive:
            module = json.loads(archive.read("data"))["policy_class"]["__module__"].split(".")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a saved SB3 agent. Give the .zip that model.save() wrote.") from error
    if algorithm is None and module[-1] in _TUNED:
        return _TUNED[module[-1]].load(path)
    package = module[-2 % len(module)]
    name = (algorithm or _ALGORITHM_OF_PACKAGE.get(package, package)).casefold()
    library = stable_baselines3 if hasattr(stable_baselines3, name.upper()) else importlib.import_module("sb3_contrib")
    classes: dict[str, Any] = {key.casefold(): value for key, value in vars(library).items() if isinstance(value, type)}
    if name not in classes:
        raise ValueError(f"The agent's class, {name!r}, is not in SB3 or sb3-contrib. Name it with --algo.")
    return classes[name].load(path, custom_objects={"buffer_size": 1})


def load_normalizer(path: str | None, agent: Any, env: Any) -> VecNormalize | None:
    if path is not None:
        return VecNormalize.load(path, DummyVecEnv([lambda: env]))
    if was_trained_with_normalizer(agent):
        raise ValueError("This agent was trained under VecNormalize. Pass its statistics with --vec-normalize.")
    return None


def make_agent(agent: Any, env: Any, **settings: Any) -> BaseAlgorithm:
    """`agent` is None for the tuned solver, an SB3 algorithm class, or an SB3 agent."""
    settings = {name: value for name, value in settings.items() if value is not None}
    env = drop_unsupported_keys(env)
    if agent is None:
        return make_tuned_solver(env, **settings)
    if isinstance(agent, type) and issubclass(agent, BaseAlgorithm):
        agent = agent(get_policy_name(env.observation_space), env, **settings)
    if not isinstance(agent, BaseAlgorithm):
        raise ValueError(f"`agent` must be an SB3 agent or algorithm class, such as PPO, not {agent!r}.")
    check_torch_agent(agent)
    if (device := settings.get("device", "auto")) != "auto" and get_device(device).type != agent.device.type:
        raise ValueError(f"device={device!r}, but `agent` is on {agent.device}. Pass the device to the agent instead.")
    if agent.get_env() is None:
        agent.set_env(env)
    return agent


def check_agent_settings(agent: Any, **expected: Any) -> None:
    for name, value in expected.items():
        if value is not None and value != getattr(agent, name, None):
            raise ValueError(
                f"The agent's {name} is {getattr(agent, name, None)}, not {value}. Construct it with that value."
            )


def check_torch_agent(model: Any) -> None:
    if any(parent.__module__.startswith("sbx.") for parent in type(model).__mro__):
        raise ValueError(
            f"{type(model).__name__} is an SBX agent, whose JAX weights and action densities this package cannot read. "
            "Use the SB3 or sb3-contrib algorithm here. SBX agents can train on a finished reward under LearnedReward."
        )


def check_agent(model: Any) -> None:
    """Raise ValueError unless `model` can serve as the inner solver."""
    check_torch_agent(model)
    if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise ValueError(
            f"{type(model).__name__} cannot be the inner solver: it does not collect rollouts as SB3 does. Use an "
            "on-policy or off-policy algorithm such as PPO or SAC, and train this one under LearnedReward afterwards."
        )
    buffer = getattr(model, "replay_buffer", None)
    if buffer is not None and not buffer.handle_timeout_termination:
        raise ValueError(
            "This replay buffer stores time limits as terminations, which would mislead the reward. "
            "Leave handle_timeout_termination on, and optimize_memory_usage off."
        )


def predict_actions(model: Any, observations: Batch) -> np.ndarray:
    """The deterministic actions for a batch of observations in env units."""
    with torch.no_grad():
        return model.predict(normalize_observations(model, observations), deterministic=True)[0]
