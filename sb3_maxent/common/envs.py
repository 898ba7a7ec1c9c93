"""What `env` may be: an env, an SB3 VecEnv, a Gymnasium VectorEnv, an id or a factory."""

import importlib
import io
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import gymnasium as gym

from sb3_maxent.common.spaces import check_space, list_unsupported_keys, make_key_filter, space_to_json
from sb3_maxent.common.vec_envs import list_vec_layers, map_envs

EnvSource = gym.Env | str | Callable[[], Any] | Any
# As the wrappers of SB3, RL Zoo and Gymnasium name their action repeat counts.
_FRAME_SKIP_ATTRIBUTES = ("_skip", "frame_skip", "num_repeats", "amount")


@dataclass(frozen=True)
class NamedEnv:
    """A factory for "Id", "module:Id" or "module:ClassOrFunction", which can be sent to another process."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __call__(self) -> gym.Env:
        module, _, name = self.name.rpartition(":")
        maker = getattr(import_object(module), name, None) if module else None
        try:
            return maker(**self.kwargs) if maker and name not in gym.registry else gym.make(name, **self.kwargs)
        except (gym.error.Error, TypeError) as error:
            raise ValueError(f"The env {self.name} cannot be made: {error} For your own, use module:Id.") from error


def import_object(path: str) -> Any:
    """ "module" or "module:name", looking in the current directory too, as `python -m` would."""
    module, _, name = path.partition(":")
    sys.path.append("")
    try:
        found = importlib.import_module(module)
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(""))
    if name and not hasattr(found, name):
        raise ValueError(f"The module {module} has no {name}. Check the spelling.")
    return getattr(found, name) if name else found


def resolve_env(source: EnvSource) -> Any:
    """An instance is used as it is, never copied: a copy of a modified MuJoCo env loses its modifications."""
    if source is None:
        raise ValueError("This needs an env. To fit a reward to logged data without a simulator, use OfflineMaxEntIRL.")
    env = NamedEnv(source)() if isinstance(source, str) else source() if callable(source) else source
    if isinstance(env, gym.vector.VectorEnv):
        # It imports torch, which the command's help must not wait for.
        from sb3_maxent.common.vector_envs import VectorEnvAdapter

        env = VectorEnvAdapter(env)
    if not hasattr(env, "observation_space"):
        raise ValueError(f"`env` must be an env, a VecEnv, an id or a function that makes one, not {source!r}.")
    check_space(env.observation_space, "observation")
    check_space(env.action_space, "action")
    return env


class _SupportedKeys(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._filter_keys = make_key_filter(env.observation_space)
        self.observation_space = gym.spaces.Dict(self._filter_keys(env.observation_space))

    def observation(self, observation: Any) -> Any:
        return self._filter_keys(observation)


def drop_unsupported_keys(env: Any) -> Any:
    """`env` without the keys of its observations that SB3 cannot store, such as text."""
    if not (keys := list_unsupported_keys(env.observation_space)):
        return env
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"An SB3 agent cannot store the observation keys {keys}. Remove them from each env of the VecEnv with "
            "gymnasium.wrappers.FilterObservation, or pass a factory and `n_envs`."
        )
    return _SupportedKeys(env)


def make_spaces_env(observation_space: gym.Space, action_space: gym.Space, time_limit: int | None = None) -> gym.Env:
    """An env that cannot be stepped, for checking demonstrations against."""
    env: gym.Env = gym.Env()
    env.observation_space, env.action_space = observation_space, action_space
    return gym.wrappers.TimeLimit(env, time_limit) if time_limit else env


def list_layers(env: gym.Env) -> list[Any]:
    """`env` and every env that it wraps, outermost first."""
    return [env, *list_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def get_time_limit(env: Any) -> int | None:
    """The number of `step` calls after which the env truncates an episode, or None if it does not declare one."""
    if limits := map_envs(_read_time_limit, env, [0]):
        return limits[0]
    return getattr(_get_third_party_spec(env), "max_episode_steps", None)


def _read_time_limit(env: gym.Env) -> int | None:
    limits, frames_per_step = [], 1
    for layer in list_layers(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limits.append(-(-layer._max_episode_steps // frames_per_step))
        # A frame skip outside a TimeLimit reaches the limit in fewer steps.
        frames_per_step *= next((n for name in _FRAME_SKIP_ATTRIBUTES if type(n := vars(layer).get(name)) is int), 1)
    return min(limits, default=None)


def describe_env(env: Any) -> dict[str, Any]:
    """Enough to distinguish this env from another, and to make it again if it is registered."""
    identities = map_envs(_identify_env, env, [0])
    return (identities[0] if identities else _describe_spec(_get_third_party_spec(env), list_vec_layers(env)[-1])) | {
        "observation_space": space_to_json(env.observation_space),
        "action_space": space_to_json(env.action_space),
    }


def _identify_env(env: gym.Env) -> dict[str, Any]:
    return _describe_spec(env.unwrapped.spec, env.unwrapped)


def _describe_spec(spec: Any, env: Any) -> dict[str, Any]:
    kwargs = getattr(spec, "kwargs", {})
    return {
        "id": getattr(spec, "id", type(env).__name__),
        "kwargs": {
            name: value
            for name, value in kwargs.items()
            if isinstance(value, str | int | float | None) and name != "render_mode"
        },
    }


def _get_third_party_spec(venv: Any) -> Any:
    with suppress(AttributeError, NotImplementedError, TypeError, IndexError):
        return venv.get_attr("spec", [0])[0]
    return None


def make_portable(source: EnvSource, *payload: Any) -> Callable[[], tuple[Any, ...]] | None:
    """A function for another process that returns (a new env, *payload); None if that would copy an env instance."""
    if not (isinstance(source, str) or callable(source)):
        return None
    content = io.BytesIO()
    try:
        _EnvRefusingPickler(content).dump((source, payload))
        # Ids that the user's script registered are unknown in a new process.
        specs = cloudpickle.dumps(gym.registry)
    except Exception:
        return None
    return partial(_load_portable, content.getvalue(), specs)


class _EnvRefusingPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gym.Env | gym.vector.VectorEnv):
            raise TypeError("An env instance is never copied.")
        return super().reducer_override(value)


def _load_portable(content: bytes, specs: bytes) -> tuple[Any, ...]:
    source, payload = cloudpickle.loads(content)
    gym.registry.update(cloudpickle.loads(specs) | gym.registry)
    return resolve_env(source), *payload
