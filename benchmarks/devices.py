"""The CPU against a GPU, on images and on a few numbers. Times are wall-clock, with torch's default thread count."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import LearnedReward, MaxEntIRL, MaxEntIRLCallback, record_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.evaluation.comparison import format_markdown_table
from sb3_maxent.scripted import swing_up

STEPS, PPO_STEPS, WRAPPED_STEPS = 3000, 2048, 500


class Dot(gym.Env):
    """Steer a square to the middle of a 64x64 RGB picture. Each step there pays 1."""

    observation_space, action_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner, self.clock = self.np_random.uniform(0, 56, 2), 0
        return self._picture(), {}

    def step(self, action):
        self.corner, self.clock = np.clip(self.corner + 4 * action, 0, 56), self.clock + 1
        return self._picture(), float(np.abs(self.corner - 28).max() < 6), False, self.clock == 50, {}

    def expert(self, observation):
        return np.float32(np.clip((28 - self.corner) / 4, -1, 1))

    def _picture(self):
        picture, (row, column) = np.zeros((64, 64, 3), np.uint8), self.corner.astype(int)
        picture[row : row + 8, column : column + 8] = 255
        return picture


def _milliseconds(function, count):
    started = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - started) / count


def _learned(env, demos, device):
    MaxEntIRL(env, demos, device=device).learn(520)  # a library's first calls load its kernels
    irl = MaxEntIRL(env, demos, seed=0, device=device)
    return irl, _milliseconds(partial(irl.learn, STEPS), STEPS)


def _on_images(device):
    env = Dot()
    demos = record_demonstrations(env.expert, env, seed=0)
    irl, step = _learned(env, demos, device)
    row = {"a MaxEntIRL step, ms": step, "its policy's return, of 50": evaluate_policy(irl.agent, Monitor(env))[0]}
    for label, callback in {"a PPO step": None, "with the callback": MaxEntIRLCallback(demos)}.items():
        agent = PPO("CnnPolicy", env, n_steps=PPO_STEPS // 2, seed=0, device=device).learn(1, callback=callback)
        row[f"{label}, ms"] = _milliseconds(partial(agent.learn, PPO_STEPS, callback=callback), PPO_STEPS)
    reward, shown = irl.reward, Transitions.of(demos)
    reward.module.to(device)
    wrapped, still = LearnedReward(env, reward), np.zeros(2, np.float32)
    wrapped.reset()
    reward(*shown)
    row["a LearnedReward step, ms"] = _milliseconds(
        lambda: [wrapped.step(still) for _ in range(WRAPPED_STEPS)], WRAPPED_STEPS
    )
    row["the reward in batches, ms a row"] = _milliseconds(lambda: reward(*shown), shown.size)
    return {f"64x64 images: {what}": value for what, value in row.items()}


def _on_numbers(device):
    demos = record_demonstrations(swing_up, "Pendulum-v1", seed=0)
    return {"Pendulum-v1: a MaxEntIRL step, ms": _learned("Pendulum-v1", demos, device)[1]}


def devices(bench):
    if bench.stored_only or not torch.cuda.is_available():
        print("The suite `devices` needs a CUDA device, and is skipped.")
        return ""
    on_cpu, on_gpu = (_on_images(device) | _on_numbers(device) for device in ("cpu", "cuda"))
    header = ["what", f"CPU, {torch.get_num_threads()} threads", torch.cuda.get_device_name()]
    return format_markdown_table(header, [[what, f"{on_cpu[what]:.3g}", f"{on_gpu[what]:.3g}"] for what in on_cpu])
