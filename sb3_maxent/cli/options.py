"""From parsed options to the library's arguments."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

import sb3_maxent
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.common.envs import NamedEnv, import_object

_FEATURES = {"polynomial": "Polynomial", "rbf": "RBF", "fourier": "RandomFourier"}


def merge_assignments(assignments: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {key: value for assignment in assignments or [] for key, value in assignment.items()}


def make_named_env(arguments: Namespace, **more: Any) -> NamedEnv:
    return NamedEnv(arguments.env, merge_assignments(arguments.env_kwargs) | more)


def get_read_options(arguments: Namespace) -> dict[str, Any]:
    plain = ("episodes", "state_after_action", "rows_per_step", "observation_keys", "decimal", "clip_actions")
    return {
        **{name: getattr(arguments, name) for name in plain},
        "terminated": arguments.terminated and arguments.terminated == "true",
        "repeated_flags": arguments.repeated_flags and arguments.repeated_flags == "true",
        "columns": merge_assignments(arguments.columns),
    }


def get_reward_options(arguments: Namespace) -> dict[str, Any]:
    names = "inputs", "feature_names", "ignore", "form", "gamma", "episode_weights", "n_envs"
    settings = {name: getattr(arguments, name, None) for name in names}
    given = {field.name: getattr(arguments, field.name) for field in fields(MaxEntConfig) if field.name != "gamma"}
    if config := {name: value for name, value in given.items() if value is not None}:
        settings["config"] = MaxEntConfig(**config)
    settings["features"] = arguments.features and _load_features(arguments.features)
    return {name: value for name, value in settings.items() if value is not None}


def _load_features(name: str) -> Any:
    if name not in _FEATURES and ":" not in name:
        raise ValueError(f"--features is one of {', '.join(_FEATURES)}, or module:function, not {name!r}.")
    return getattr(sb3_maxent, _FEATURES[name])() if name in _FEATURES else import_object(name)
