"""The tuned solver that suits an env's spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.spaces import get_image_shape, get_subspaces
from sb3_maxent.solvers.soft_actor_critic import SoftActorCritic
from sb3_maxent.solvers.soft_q import SoftQ
from sb3_maxent.solvers.soft_solver import SoftSolver

_REPLAY_STEPS = 1_000_000
_REPLAY_BYTES = 2 << 30
_IMAGE_BATCH = 64
_STEPS_PER_ROLLOUT = 16
# Below this, launching a GPU's kernels takes longer than the whole update on a CPU (docs/results.md).
_MIN_GPU_COLUMNS = 256
_MANY_ENVS, _MANY_ENVS_BATCH_FACTOR = 4, 1.5


def make_tuned_solver(env: Any, **settings: Any) -> SoftSolver:
    is_box = isinstance(env.action_space, spaces.Box)
    if is_box and not env.action_space.is_bounded():
        raise ValueError(f"SB3 needs finite action bounds, and the env has {env.action_space}. Give its Box bounds.")
    parts = get_subspaces(env.observation_space).values()
    step_bytes = 2 * sum(int(np.prod(part.shape)) * part.dtype.itemsize for part in parts)
    defaults: dict[str, Any] = {"buffer_size": min(_REPLAY_STEPS, _REPLAY_BYTES // step_bytes)}
    defaults["train_freq"] = max(1, _STEPS_PER_ROLLOUT // (env.num_envs if isinstance(env, VecEnv) else 1))
    if has_images := any(map(get_image_shape, parts)):
        defaults["batch_size"] = _IMAGE_BATCH
    if (
        settings.get("device", "auto") == "auto"
        and Encoder(env.observation_space).size < _MIN_GPU_COLUMNS
        and not has_images
    ):
        settings = settings | {"device": "cpu"}
    return (SoftActorCritic if is_box else SoftQ)(get_policy_name(env.observation_space), env, **(defaults | settings))


def overlap_updates(solver: SoftSolver) -> None:
    """For several envs: fewer, larger updates, which run while the envs step."""
    solver.gradient_steps, solver.overlapped_gradient_steps = 0, solver.n_envs
    if solver.n_envs >= _MANY_ENVS:
        solver.batch_size = int(_MANY_ENVS_BATCH_FACTOR * solver.batch_size)
        solver.overlapped_gradient_steps //= 2


def get_policy_name(observation_space: spaces.Space) -> str:
    if isinstance(observation_space, spaces.Dict):
        return "MultiInputPolicy"
    shape = get_image_shape(observation_space)
    # SB3's CNN needs 36 pixels a side.
    return "CnnPolicy" if shape and len(observation_space.shape or ()) == 3 and min(shape[1:]) >= 36 else "MlpPolicy"
