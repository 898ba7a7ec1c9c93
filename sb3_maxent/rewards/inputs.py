"""What a reward is allowed to see, as named columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import (
    Array,
    Batch,
    as_array_like,
    get_array_module,
    get_leaves,
    map_batch,
    select_columns,
)
from sb3_maxent.common.cnn import ImageColumns
from sb3_maxent.common.encoder import Encoder, GridCategories
from sb3_maxent.common.spaces import (
    check_space,
    get_subspaces,
    has_channels,
    have_same_layout,
    space_from_json,
    space_to_json,
    to_layout,
)

INPUTS = ("obs", "action", "next_obs")


class Columns:
    """One space's encoding, less the ignored columns."""

    def __init__(self, encoder: Encoder, ignored: set[int]) -> None:
        kept_columns = [column for column in range(encoder.size) if column not in ignored]
        # A key that is ignored whole is never read, so it may be absent.
        read = {key: span for key, span in encoder.columns.items() if not ignored.issuperset(span)}
        self._encoder = encoder
        if 0 < len(read) < len(encoder.columns):
            parts = get_subspaces(encoder.space)
            self._encoder = Encoder(spaces.Dict({str(key): parts[key] for key in read}), "obs", encoder.categories)
        is_kept = [column not in ignored for span in (read or encoder.columns).values() for column in span]
        self._kept = None if all(is_kept) else np.flatnonzero(is_kept)
        kinds = encoder.kinds()
        self.names, self.kinds = (
            [encoder.names[column] for column in kept_columns],
            [kinds[column] for column in kept_columns],
        )
        self.spans = {
            key: range(*np.searchsorted(kept_columns, [span.start, span.stop]).tolist())
            for key, span in encoder.columns.items()
        }
        self._with_channels = {
            key: part.shape for key, part in get_subspaces(encoder.space).items() if has_channels(part)
        }
        self.images: list[ImageColumns] = []
        for key, shape in encoder.images.items():
            hidden = ignored.intersection(encoder.columns[key])
            if not hidden:
                self.images.append((kept_columns.index(encoder.columns[key].start), shape))
            elif len(hidden) < len(encoder.columns[key]):
                raise ValueError("`ignore` names part of an image. Ignore its whole key, or crop it with a wrapper.")

    def __call__(self, batch: Batch) -> Array:
        columns = self._encoder(batch)
        return columns if self._kept is None else select_columns(columns, as_array_like(columns, self._kept))

    def to_env_layout(self, batch: Batch) -> Batch:
        for key, shape in self._with_channels.items():
            batch = to_layout(batch, shape) if key is None else {**batch, key: to_layout(batch[key], shape)}
        return batch


class RewardInputs:
    """Encodes (state, action, next state) into the one float32 row that a reward model reads."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        inputs: Sequence[str] = ("obs", "action"),
        feature_names: Sequence[str] | None = None,
        ignore: Sequence[int | str] = (),
        categories: GridCategories | None = None,
    ) -> None:
        check_space(observation_space, "observation")
        check_space(action_space, "action")
        self.observation_space, self.action_space = observation_space, action_space
        self.inputs = check_inputs(inputs)
        self.feature_names = None if feature_names is None else [str(name) for name in feature_names]
        self.ignore = [item if isinstance(item, str) else int(item) for item in as_list(ignore)]
        self.categories = categories or {}

        observations, actions = make_named_encoders(observation_space, action_space, self.feature_names, categories)
        ignored_observations, ignored_actions = _find_ignored_columns(observations, actions, self.ignore)
        self.observation = Columns(observations, ignored_observations)
        blocks = [self.observation, Columns(actions, ignored_actions), self.observation]
        self._blocks = [(position, blocks[position]) for position in map(INPUTS.index, self.inputs)]

        self.names: list[str] = []
        self.kinds: list[str] = []
        self.sources: list[str] = []
        self.images: list[ImageColumns] = []
        for position, block in self._blocks:
            self.images += [(len(self.names) + start, shape) for start, shape in block.images]
            self.names += [f"next_{name}" for name in block.names] if INPUTS[position] == "next_obs" else block.names
            self.kinds += block.kinds
            self.sources += [INPUTS[position]] * len(block.names)
        if not self.names:
            raise ValueError("`ignore` leaves the reward nothing to see. Ignore fewer columns.")

    def __call__(self, *transition: Batch) -> Array:
        """Takes state, action and next state."""
        blocks = [block(transition[position]) for position, block in self._blocks]
        return blocks[0] if len(blocks) == 1 else get_array_module(blocks[0]).concatenate(blocks, axis=1)

    def chosen(self, *transition: Batch) -> list[Batch]:
        """What a user's function is given: images as the env lays them out, and not as SB3 does."""
        return [block.to_env_layout(transition[position]) for position, block in self._blocks]

    def check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        pairs = [("observation", self.observation_space, observation_space)]
        if "action" in self.inputs:
            pairs.append(("action", self.action_space, action_space))
        for role, own, other in pairs:
            if not have_same_layout(own, other):
                raise ValueError(
                    f"This reward was learned on the {role} space {own}, but the env's is {other}. "
                    "Give the env the wrappers and options it had then, or learn a reward for this env."
                )

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "inputs": list(self.inputs),
            "feature_names": self.feature_names,
            "ignore": self.ignore,
            "categories": self.categories,
        }

    @classmethod
    def from_json(cls, description: dict[str, Any]) -> RewardInputs:
        return cls(
            space_from_json(description["observation_space"]),
            space_from_json(description["action_space"]),
            **{key: description[key] for key in ("inputs", "feature_names", "ignore", "categories")},
        )


def check_inputs(inputs: Sequence[str]) -> tuple[str, ...]:
    inputs = as_list(inputs)
    if not inputs or not set(inputs) <= set(INPUTS):
        raise ValueError(f"`inputs` must be one or more of {INPUTS}, not {inputs}.")
    return tuple(name for name in INPUTS if name in inputs)


def call_features(function: Callable[..., Any], arguments: Sequence[Batch]) -> Array:
    """A user's NumPy feature function, on arrays or (through the CPU) on tensors."""
    like = get_leaves(arguments[0])[0]
    if not isinstance(like, np.ndarray):
        arguments = [map_batch(lambda tensor: tensor.detach().cpu().numpy(), argument) for argument in arguments]
    features = np.asarray(function(*arguments), dtype=np.float32)
    if features.ndim not in (1, 2) or len(features) != len(like):
        raise ValueError(
            f"`features` returned shape {features.shape} for {len(like)} rows. It takes batches, "
            "and must return one row of features for each."
        )
    return as_array_like(like, features.reshape(len(like), -1))


def as_list(items: Any) -> list:
    return [items] if isinstance(items, str | int) else list(items)


def make_named_encoders(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    names: Sequence[str] | None,
    categories: GridCategories | None = None,
) -> tuple[Encoder, Encoder]:
    observations, actions = Encoder(observation_space, "obs", categories), Encoder(action_space, "action")
    if names is None:
        return observations, actions
    names = list(names)
    if len(names) not in (observations.size, observations.size + actions.size):
        raise ValueError(
            f"`feature_names` has {len(names)} names. Give one for each of the {observations.size} observation "
            f"columns, and optionally {actions.size} more for the action's."
        )
    observations.names, actions.names = names[: observations.size], names[observations.size :] or actions.names
    return observations, actions


def _find_ignored_columns(
    observations: Encoder, actions: Encoder, ignore: list[int | str]
) -> tuple[set[int], set[int]]:
    ignored: tuple[set[int], set[int]] = set(), set()
    for item in ignore:
        if isinstance(item, int) and -observations.size <= item < observations.size:
            ignored[0].add(item % observations.size)
        elif isinstance(item, str) and item in observations.columns:
            ignored[0].update(observations.columns[item])
        elif item in observations.names or item in actions.names:
            for columns, encoder in zip(ignored, (observations, actions), strict=True):
                columns.update(column for column, name in enumerate(encoder.names) if name == item)
        else:
            known = list(dict.fromkeys([*filter(None, observations.columns), *observations.names, *actions.names]))
            raise ValueError(
                f"`ignore` names {item!r}, which the env does not have. "
                f"Use an observation column from 0 to {observations.size - 1}, or one of {known[:40]}."
            )
    return ignored
