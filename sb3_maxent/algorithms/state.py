"""The callback's state file (docs/formats.md)."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from sb3_maxent.algorithms.trainer import Problem, RewardTrainer
from sb3_maxent.common.migrations import migrate_callback_state, migrate_problem, migrate_reward
from sb3_maxent.common.tensor_file import read_tree, write_tree
from sb3_maxent.data.types import compute_fingerprint
from sb3_maxent.rewards.serialization import FORMAT_VERSION

STATE_VERSION = 3


def write_state(path: str | os.PathLike, trainer: RewardTrainer, steps: int) -> None:
    state = {"identity": _describe_trainer(trainer), "steps": steps, "reward_trainer": trainer.state_dict()}
    write_tree(path, "callback state", STATE_VERSION, state)


def read_state(
    path: str | os.PathLike,
    trainer: RewardTrainer,
    make_trainer: Callable[[Problem], RewardTrainer],
    agent_space: spaces.Space,
    reward_path: str | os.PathLike | None = None,
) -> tuple[RewardTrainer, int]:
    """The restored trainer, which is `trainer` unless the state needs another, and its step count."""

    def read_reward() -> dict[str, Any] | None:
        return None if reward_path is None else migrate_reward(read_tree(reward_path, "reward", FORMAT_VERSION))

    state = migrate_callback_state(read_tree(path, "callback state", STATE_VERSION), read_reward)
    problem = migrate_problem(trainer.problem, state["identity"], agent_space, compute_fingerprint)
    if (stored_objective := state["identity"]["options"][0]) != trainer.name:
        problem = replace(problem, stored_objective=stored_objective)
    if trainer.preprocessor.inputs.categories and not state["identity"]["spaces or inputs"]["categories"]:
        problem = replace(problem, detects_categories=False)
    trainer = trainer if problem is trainer.problem else make_trainer(problem)
    for name, value in _describe_trainer(trainer).items():
        if state["identity"][name] != value:
            raise ValueError(f"{path} was saved with other {name}. Use the same ones, or start a new run.")
    trainer.load_state_dict(state["reward_trainer"])
    return trainer, state["steps"]


def _describe_trainer(trainer: RewardTrainer) -> dict[str, Any]:
    return {
        "demonstrations": trainer.expert_fingerprint,
        "episode weights": None if (weights := trainer.problem.episode_weights) is None else weights.tolist(),
        "spaces or inputs": trainer.preprocessor.inputs.to_json(),
        "options": [trainer.name, trainer.term.kind, trainer.term.structure, trainer.variant],
    }
