"""The reward file (docs/formats.md)."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from sb3_maxent.common.migrations import migrate_reward
from sb3_maxent.common.state_dict import as_tensors
from sb3_maxent.common.tensor_file import read_tree, write_tree
from sb3_maxent.rewards.features import FourierLinear, Linear, PolynomialLinear, RadialLinear
from sb3_maxent.rewards.imitation_net import RewardNetEnsemble
from sb3_maxent.rewards.inputs import RewardInputs
from sb3_maxent.rewards.models import (
    ActionDistance,
    Convolutional,
    MLPEnsemble,
    ModuleEnsemble,
    PiecewiseLinear,
    StateNetwork,
    Term,
)
from sb3_maxent.rewards.module import SCALARS, RewardModule
from sb3_maxent.rewards.preprocessing import RewardPreprocessor

FORMAT_VERSION = 5
_BUILT_IN: list[Any] = [
    MLPEnsemble,
    Convolutional,
    PiecewiseLinear,
    ActionDistance,
    StateNetwork,
    Linear,
    PolynomialLinear,
    RadialLinear,
    FourierLinear,
]
_ON_A_USERS_MODEL: list[Any] = [ModuleEnsemble, RewardNetEnsemble]


def write_reward(module: RewardModule, steps: int, weight_summary: Any, path: str | os.PathLike) -> None:
    content = {
        "steps": steps,
        "weight_summary": weight_summary,
        **module.preprocessor.inputs.to_json(),
        "own_features": module.preprocessor.names if module.preprocessor.features else [],
        "hides_terminal_observation": module.preprocessor.hides_terminal_observation,
        **describe_module(module),
    }
    write_tree(path, "reward", FORMAT_VERSION, content)


def read_reward(
    path: str | os.PathLike, *, model: nn.Module | None, features: Callable[..., Any] | None
) -> tuple[RewardModule, dict[str, Any]]:
    content = migrate_reward(read_tree(path, "reward", FORMAT_VERSION))

    names = content["own_features"]
    inputs = RewardInputs.from_json(content)
    preprocessor = RewardPreprocessor(inputs, _require_code("features", features) if names else None, names)
    preprocessor.hides_terminal_observation = content["hides_terminal_observation"]
    return build_module(content, preprocessor, model).cpu().eval().requires_grad_(False), content


def describe_module(module: RewardModule) -> dict[str, Any]:
    return module.scalars | {
        "terms": [{"weight": weight, **_describe_term(term)} for weight, term in module.weighted_terms],
        "terminal_reward": module.terminal_reward and _describe_term(module.terminal_reward),
        "shaping": [{"weight": weight, **_describe_term(term)} for weight, term in module.weighted_shaping],
        "tensors": module.state_dict(),
    }


def build_module(content: dict[str, Any], preprocessor: RewardPreprocessor, model: nn.Module | None) -> RewardModule:
    """The inverse of `describe_module`. It sets the statistics of `preprocessor` too."""

    def build_term(description: dict[str, Any]) -> Term:
        term_class = {term.kind: term for term in _BUILT_IN + _ON_A_USERS_MODEL}[description["kind"]]
        structure = dict(description["structure"])
        bounds = structure.pop("bounds", None)
        term = term_class(*[_require_code("model", model)] if term_class in _ON_A_USERS_MODEL else [], **structure)
        if bounds:
            term.set_bounds(*bounds)
        return term.eval()

    with torch.random.fork_rng([]):
        module = RewardModule(
            preprocessor,
            [(term["weight"], build_term(term)) for term in content["terms"]],
            terminal_reward=content["terminal_reward"] and build_term(content["terminal_reward"]),
            shaping=[(term["weight"], build_term(term)) for term in content["shaping"]],
            **{key: content[key] for key in SCALARS},
        )
    try:
        module.load_state_dict(as_tensors(content["tensors"]))
    except RuntimeError as error:
        raise ValueError(f"`model` is not built like the one that the reward was learned with. {error}") from error
    return module


def _require_code(name: str, code: Any) -> Any:
    if code is None:
        option = ", or on the command line --features module:function" if name == "features" else ""
        raise ValueError(
            f"This reward was learned with your own `{name}`, and its file holds no code. "
            f"Pass it again: load_reward(path, {name}=...){option}."
        )
    return code


def _describe_term(term: Any) -> dict[str, Any]:
    return {"kind": term.kind, "structure": term.structure}
