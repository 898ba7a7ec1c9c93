"""Check once that a reward can read an env's steps, and return the fastest way to call it there."""

from itertools import pairwise
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.envs import list_layers, make_spaces_env
from sb3_maxent.common.spaces import from_unit_box, have_same_bounds, have_same_layout, list_boxes, to_unit_box
from sb3_maxent.common.vec_envs import map_envs
from sb3_maxent.rewards.reward import Reward, RewardFunction


class _Layer(NamedTuple):
    """One level of a wrapper stack, in a form that a worker process can send."""

    observation_space: spaces.Space
    action_space: spaces.Space
    rescales_action: bool
    normalizes_observation: bool


def bind_reward(reward: RewardFunction, env: Any) -> RewardFunction:
    """:param env: an env, a VecEnv or a VectorEnv, whose units the returned function takes"""
    if not isinstance(reward, Reward):
        return _check_outputs(reward)
    layers: list[_Layer] = next(iter(map_envs(_describe_layers, env, [0])), [])
    if isinstance(env, gym.vector.VectorEnv):
        env = make_spaces_env(env.single_observation_space, env.single_action_space)
    reward.check_spaces(env.observation_space, env.action_space)
    _check_observation_units(reward.observation_space, env.observation_space, layers)
    compute, outer, learned = reward.module.compute_in_chunks, env.action_space, cast(spaces.Box, reward.action_space)
    if "action" not in reward.inputs or have_same_bounds(outer, learned) or _is_unbounded(learned):
        return compute
    if not _is_rescaled(outer, learned, layers):
        raise _make_bounds_error("action", learned, outer)
    return lambda state, action, next_state, done: compute(
        state, from_unit_box(to_unit_box(action, outer), learned), next_state, done
    )


def _describe_layers(env: gym.Env) -> list[_Layer]:
    return [
        _Layer(
            layer.observation_space,
            layer.action_space,
            isinstance(layer, gym.wrappers.RescaleAction),
            isinstance(layer, gym.wrappers.NormalizeObservation) and getattr(layer, "update_running_mean", True),
        )
        for layer in list_layers(env)
    ]


def _is_rescaled(outer: spaces.Space, learned: spaces.Space, layers: list[_Layer]) -> bool:
    """Whether RescaleAction wrappers alone lead from the bounds of `outer` to those of `learned`."""
    for layer, inner in pairwise(layers):
        if not have_same_bounds(layer.action_space, outer):
            return False
        outer = inner.action_space if layer.rescales_action else outer
        if have_same_bounds(outer, learned):
            return True
    return False


def _check_observation_units(learned: spaces.Space, outer: spaces.Space, layers: list[_Layer]) -> None:
    if any(layer.normalizes_observation for layer in layers):
        raise ValueError(
            "NormalizeObservation would change the units of the observations that the reward reads. Put it outside: "
            "NormalizeObservation(LearnedReward(env, reward))."
        )
    if have_same_bounds(learned, outer):
        return
    # Other bounds alone may be a larger world in the same units. These two signs indicate a change of units.
    inner_spaces = (layer.observation_space for layer in layers)
    is_transformed = any(
        have_same_layout(learned, space) and have_same_bounds(learned, space) for space in inner_spaces
    )
    if is_transformed or (_is_unit_box(learned) != _is_unit_box(outer) and not _is_unbounded(learned)):
        raise _make_bounds_error("observation", learned, outer)


def _is_unbounded(space: spaces.Space) -> bool:
    """Such bounds say nothing about units. A reward that was learned without an env has them."""
    return not any(box.bounded_below.any() or box.bounded_above.any() for box in list_boxes(space))


def _is_unit_box(space: spaces.Space) -> bool:
    return all(np.isin(box.low, (-1, 0)).all() and (box.high == 1).all() for box in list_boxes(space))


def _make_bounds_error(role: str, learned: spaces.Space, outer: spaces.Space) -> ValueError:
    return ValueError(
        f"This reward was learned on the {role} space {learned}, but the env's is {outer}, so the units may differ. "
        "Apply the reward under the wrappers that it was learned with, and put rescaling wrappers outside it. If only "
        "the limits differ and the units are the same, pass reward.with_bounds(env)."
    )


def _check_outputs(reward: RewardFunction) -> RewardFunction:
    def call(state: Batch, action: Batch, next_state: Batch, done: np.ndarray) -> np.ndarray:
        values = np.array(reward(state, action, next_state, done), dtype=np.float32)
        if values.size != len(done):
            raise ValueError(f"The reward returned shape {values.shape} for {len(done)} steps. Return one number each.")
        return values.reshape(len(done))

    return call
