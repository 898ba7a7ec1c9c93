"""Which inputs a reward depends on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import map_batch
from sb3_maxent.common.envs import EnvSource, resolve_env
from sb3_maxent.common.spaces import get_subspaces
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.binding import bind_reward
from sb3_maxent.rewards.features import Linear, RadialLinear
from sb3_maxent.rewards.inputs import make_named_encoders
from sb3_maxent.rewards.reward import Reward, RewardFunction

_SAMPLES = 1024


class Input(NamedTuple):
    """One number of a Box, or a whole image or category."""

    name: str
    is_action: bool
    key: str | None
    column: int | None

    def values(self, steps: Transitions) -> np.ndarray:
        return self._view(steps.action if self.is_action else steps.state)

    def replaced(self, steps: Transitions, values: np.ndarray, next_values: np.ndarray) -> Transitions:
        changes = {"action": values} if self.is_action else {"state": values, "next_state": next_values}
        copies = {field: map_batch(np.array, getattr(steps, field)) for field in changes}
        for field, batch in copies.items():
            self._view(batch)[...] = changes[field]
        return steps._replace(**copies)

    def next_values(self, steps: Transitions) -> np.ndarray:
        return self._view(steps.action if self.is_action else steps.next_state)

    def _view(self, batch: Any) -> np.ndarray:
        array = batch if self.key is None else batch[self.key]
        return array if self.column is None else array.reshape(len(array), -1)[:, self.column]


class Inspection:
    """A reward, its named inputs, and a sample of steps to look at it on."""

    def __init__(
        self, reward: RewardFunction, episodes: Any, env: EnvSource | None, feature_names: Sequence[str] | None
    ) -> None:
        if env is None and not isinstance(reward, Reward):
            raise ValueError("A hand-written reward does not know its spaces. Pass the env too.")
        self.episodes = load_demonstrations(episodes, env := None if env is None else resolve_env(env))
        described: Any = env or reward
        self.reward = reward if env is None else bind_reward(reward, env)
        steps = Transitions.of(self.episodes).sample(_SAMPLES, np.random.default_rng(0))
        self.steps = steps._replace(done=np.zeros(_SAMPLES, bool))
        if feature_names is None and isinstance(reward, Reward):
            feature_names = reward.module.preprocessor.inputs.feature_names
        encoders = make_named_encoders(described.observation_space, described.action_space, feature_names)
        self.inputs: list[Input] = []
        for is_action, encoder in enumerate(encoders[: 1 if steps.action is None else 2]):
            for key, part in get_subspaces(encoder.space).items():
                if isinstance(part, spaces.Box) and key not in encoder.images:
                    columns = enumerate(encoder.columns[key])
                    self.inputs += [Input(encoder.names[at], bool(is_action), key, column) for column, at in columns]
                else:
                    self.inputs.append(Input(key or ("action" if is_action else "obs"), bool(is_action), key, None))

    def importance(self) -> list[tuple[Input, float]]:
        base, shuffled = self.reward(*self.steps), np.roll(np.arange(_SAMPLES), 1)
        changes = np.array(
            [
                np.mean(
                    (
                        self.reward(
                            *item.replaced(
                                self.steps, item.values(self.steps)[shuffled], item.next_values(self.steps)[shuffled]
                            )
                        )
                        - base
                    )
                    ** 2
                )
                for item in self.inputs
            ]
        )
        fractions = changes / (changes.sum() or 1.0)
        return [(self.inputs[k], float(fractions[k])) for k in np.argsort(-fractions, kind="stable")]


def input_importance(
    reward: RewardFunction, episodes: Any, env: EnvSource | None = None, *, feature_names: Sequence[str] | None = None
) -> dict[str, float]:
    """Each input's fraction of the change in reward when inputs are permuted between steps, largest first.

    :param reward: a `Reward`, or a function of the batches (state, action, next_state, done)
    :param episodes: good and bad behaviour, since an input that the expert holds constant cannot show its effect
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param feature_names: a name for each observation column, then optionally each action column
    """
    return {item.name: fraction for item, fraction in Inspection(reward, episodes, env, feature_names).importance()}


def weight_table(reward: Reward) -> dict[str, float]:
    """A linear reward's weight on each feature, per unit of that feature, most important first.

    :param reward: a reward that was learned with your own or polynomial `features`
    """
    terms = list(reward.module.terms)
    if len(terms) != 1 or not isinstance(terms[0], Linear) or isinstance(terms[0], RadialLinear):
        raise ValueError("Only a reward on your own or polynomial `features` has named weights. Use reward.describe().")
    return {name: weight for weight, name in reward.module.describe()}
