"""The one module that uses the private attributes of users' SB3 agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_maxent.common.temporary import override_attributes


@contextmanager
def use_logger(model: Any, logger: Logger) -> Iterator[None]:
    """Log to `logger`, then restore the agent's own logging."""
    vars(model).setdefault("_logger", Logger(None, []))
    with override_attributes(model, _logger=logger, _custom_logger=True):
        yield


def get_last_observations(model: Any) -> Any:
    """What the agent has just acted on, during `on_step`."""
    return model._last_obs


def was_trained_with_normalizer(model: Any) -> bool:
    """False for an off-policy agent, which keeps this attribute with or without VecNormalize."""
    return isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None


def get_counters(model: Any) -> dict[str, int]:
    return {name: getattr(model, name) for name in ("num_timesteps", "_n_updates", "_episode_num")}
