"""The benchmark's tasks, their budgets, and the stock agent that is retrained on each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

import gymnasium as gym
import numpy as np
from manipulation import FirstSuccess, make_maze, make_metaworld
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent.data.rollouts import as_policy, run_episodes
from sb3_maxent.solvers.factory import get_policy_name

EVALUATION_SEED = 10_000
HUMANOID_OPTIONS = [f"include_{part}_in_observation" for part in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")]


@dataclass(frozen=True, eq=False)
class Task:
    env_id: str
    random: float
    expert: float
    retrain_steps: int
    env_kwargs: dict = field(default_factory=dict)
    mass_factor: float = 1.0
    dead_motors: tuple[int, ...] = ()
    evaluation_episodes: int = 10

    def make_env(self) -> gym.Env:
        env = gym.make(self.env_id, **self.env_kwargs)
        if self.mass_factor != 1.0:
            env.unwrapped.model.body_mass[:] *= self.mass_factor
        for motor in self.dead_motors:
            env.unwrapped.model.actuator_gear[motor] = 0
        return env

    def make_evaluation_env(self) -> gym.Env:
        return self.make_env()

    def score(self, true_return: float) -> float:
        return (true_return - self.random) / (self.expert - self.random)


class MetaWorldTask(Task):
    """Its score is the success rate, on other goals than those of training."""

    def make_env(self, seed: int = 0) -> gym.Env:
        return make_metaworld(self.env_id, seed)

    def make_evaluation_env(self) -> gym.Env:
        return FirstSuccess(self.make_env(EVALUATION_SEED))


class MazeTask(Task):
    def make_env(self) -> gym.Env:
        return make_maze()


CLASSIC = {
    "Pendulum-v1": Task("Pendulum-v1", -1239, -204.8, 15_000),
    "CartPole-v1": Task("CartPole-v1", 24.5, 500, 200_000),
    "Acrobot-v1": Task("Acrobot-v1", -491, -77.4, 200_000),
    "MountainCar-v0": Task("MountainCar-v0", -200, -151.0, 200_000),
}
MUJOCO = {
    "HalfCheetah-v5": Task("HalfCheetah-v5", -267, 4163, 150_000),
    "Hopper-v5": Task("Hopper-v5", 20, 3728, 150_000),
    "Walker2d-v5": Task("Walker2d-v5", 1, 5150, 450_000),
    "Ant-v5": Task("Ant-v5", -62, 4664, 450_000, {"include_cfrc_ext_in_observation": False}),
    "HalfCheetah-fast": Task("HalfCheetah-v5", -267, 9464, 150_000),
    "Humanoid-v5": Task("Humanoid-v5", 114, 6074, 450_000, dict.fromkeys(HUMANOID_OPTIONS, False)),
}
# Demonstrated by the controllers in experts.py. docs/results.md says which were used for tuning.
SCRIPTED = {
    "LunarLander-v3": Task("LunarLander-v3", -181.5, 236.6, 400_000),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", -33.3, 94.4, 30_000),
    "Reacher-v5": Task("Reacher-v5", -42.9, -7.2, 50_000),
    "LunarLanderContinuous-v3": Task("LunarLanderContinuous-v3", -221.7, 284.8, 100_000),
    "BipedalWalker-v3": Task("BipedalWalker-v3", -99.7, 59.6, 150_000),
}
# The last three were never used for tuning.
METAWORLD = ("reach", "drawer-open", "button-press", "push", "door-open", "window-open", "plate-slide")
GOALS = {f"{name}-v3": MetaWorldTask(f"{name}-v3", 0, 1, 100_000, evaluation_episodes=20) for name in METAWORLD}
GOALS["PointMaze"] = MazeTask("PointMaze_UMaze-v3", 19, 248, 50_000, evaluation_episodes=30)
# Named "source task/change". Their scores use the control's return in place of the expert's.
TRANSFER = {
    "Pendulum-v1/g=7": replace(CLASSIC["Pendulum-v1"], env_kwargs={"g": 7.0}),
    "Pendulum-v1/g=12": replace(CLASSIC["Pendulum-v1"], env_kwargs={"g": 12.0}),
    "HalfCheetah-v5/heavy": replace(MUJOCO["HalfCheetah-v5"], mass_factor=1.5),
    "HalfCheetah-v5/dead-motor": replace(MUJOCO["HalfCheetah-v5"], dead_motors=(0,)),
    "Ant-v5/dead-legs": replace(MUJOCO["Ant-v5"], dead_motors=(2, 3, 4, 5)),
}
TASKS = CLASSIC | MUJOCO | SCRIPTED | GOALS | TRANSFER


@cache
def get_evaluation_env(task: Task) -> gym.Env:
    return task.make_evaluation_env()


def true_return(task: Task, agent: BaseAlgorithm) -> float:
    """Mean return of the deterministic policy under the env's own reward, on seeds that training never saw."""
    episodes = run_episodes(get_evaluation_env(task), as_policy(agent), seed=EVALUATION_SEED)
    return float(np.mean([sum(episode.env_rewards) for episode in islice(episodes, task.evaluation_episodes)]))


class ReturnCurve(BaseCallback):
    """Records (step, true return) at the given steps."""

    def __init__(self, task: Task, steps: list[int]) -> None:
        super().__init__()
        self.task, self.pending, self.points = task, sorted(steps), []

    def _on_step(self) -> bool:
        if self.pending and self.num_timesteps >= self.pending[0]:
            self.points.append((self.pending.pop(0), true_return(self.task, self.model)))
        return True


def stock_agent(make_env: Callable[[], gym.Env], seed: int, wrap_envs: Callable = lambda envs: envs) -> BaseAlgorithm:
    env = make_env()
    if isinstance(env.action_space, gym.spaces.Box):
        settings = dict(learning_rate=1e-3, batch_size=128, tau=0.01, learning_starts=1000)
        # The fused optimiser does the same arithmetic sooner.
        policy = {"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}}
        envs, policy_name = wrap_envs(DummyVecEnv([lambda: env])), get_policy_name(env.observation_space)
        return SAC(policy_name, envs, policy_kwargs=policy, seed=seed, device="cpu", **settings)
    envs = VecNormalize(wrap_envs(DummyVecEnv([make_env] * 8)), norm_reward=False)
    return PPO("MlpPolicy", envs, n_steps=256, batch_size=256, learning_rate=1e-3, seed=seed, device="cpu")


def train_and_measure(task: Task, agent: BaseAlgorithm, steps: int | None = None) -> dict:
    """The result is the mean of five evaluations spread over the last fifth of the budget."""
    # The earlier evaluations are for the plots, which show only runs at the task's own budget.
    fractions = ([] if steps else [0.1, 0.2, 1 / 3, 0.5, 0.65]) + [0.84, 0.88, 0.92, 0.96, 1.0]
    steps = steps or task.retrain_steps
    curve = ReturnCurve(task, [round(f * steps) for f in fractions])
    agent.learn(steps, callback=curve)
    return {"return": float(np.mean([value for _, value in curve.points[-5:]])), "curve": curve.points}
