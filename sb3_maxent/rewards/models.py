"""The models that a reward is a sum of. Each maps a `FeatureBatch` to one number a row, on arrays or tensors."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sb3_maxent.common.arrays import Array, clip, relu, select_columns
from sb3_maxent.common.cnn import ImageColumns, ImageTrunk
from sb3_maxent.common.dual_module import DualModule
from sb3_maxent.rewards.preprocessing import FeatureBatch
from sb3_maxent.rewards.relations import Relation, append_distances

# The loss's optimum lies within this bound. Beyond it a network is extrapolating, which a new agent would exploit.
BOUND = 2.0


class Term(DualModule):
    """`structure` holds the constructor's arguments, as plain values for the reward file."""

    kind: ClassVar[str]
    structure: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("minimum", torch.tensor(-BOUND), persistent=False)
        self.register_buffer("maximum", torch.tensor(BOUND), persistent=False)

    def forward(self, rows: FeatureBatch) -> Array:
        raise NotImplementedError

    def clip_output(self, values: Array) -> Array:
        own = self.get_tensors(values)
        return clip(values, own.minimum, own.maximum)

    def set_bounds(self, minimum: float | None = None, maximum: float | None = None) -> None:
        """Replace the default range of the output. None is no limit."""
        self.structure["bounds"] = [minimum, maximum]
        self.get_buffer("minimum").fill_(-torch.inf if minimum is None else minimum)
        self.get_buffer("maximum").fill_(torch.inf if maximum is None else maximum)

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        """(factor, what it multiplies), most important first."""
        raise NotImplementedError


class Trainable(Term):
    """A term that gradient descent fits, and whose iterates can be averaged."""

    def prepare(self, rows: FeatureBatch) -> Array:
        """The model's input. It needs no gradient, so training computes it ahead."""
        return rows.transformed

    def outputs(self, prepared: Array) -> Array:
        """(members, rows), unbounded."""
        raise NotImplementedError

    def forward(self, rows: FeatureBatch) -> Array:
        outputs = self.outputs(self.prepare(rows))
        return self.clip_output(outputs[0] if len(outputs) == 1 else outputs.sum(0) / len(outputs))

    def average_iterates(self, iterates: Sequence[dict[str, Tensor]]) -> Trainable:
        """A term whose output is the mean of this one's under each of the state dicts."""
        raise NotImplementedError


class _Layers(Term):
    """`ensemble_size` ReLU networks, evaluated together."""

    def _add_layers(self, sizes: Sequence[int], ensemble_size: int) -> None:
        self._layer_names = [(f"weight{depth}", f"bias{depth}") for depth in range(len(sizes) - 1)]
        for names, (fan_in, fan_out) in zip(self._layer_names, pairwise(sizes), strict=True):
            # The last layer starts at zero, so that an untrained reward prefers nothing.
            bound = 0.0 if names is self._layer_names[-1] else fan_in**-0.5
            for name, rows in zip(names, (fan_in, 1), strict=True):
                self.register_parameter(
                    name, nn.Parameter(torch.empty(ensemble_size, rows, fan_out).uniform_(-bound, bound))
                )

    def apply_layers(self, inputs: Array) -> Array:
        """(rows, in) to (members, rows, out)."""
        own, x = self.get_tensors(inputs), inputs
        for weight, bias in self._layer_names:
            x = (x if x is inputs else relu(x)) @ getattr(own, weight)
            x += getattr(own, bias)
        return x


class MLPEnsemble(_Layers, Trainable):
    kind = "perceptrons"

    def __init__(self, sizes: Sequence[int], ensemble_size: int = 1) -> None:
        super().__init__()
        self.structure = {"sizes": list(sizes), "ensemble_size": ensemble_size}
        self._add_layers([*sizes, 1], ensemble_size)

    def outputs(self, prepared: Array) -> Array:
        return self.apply_layers(prepared)[..., 0]

    def average_iterates(self, iterates: Sequence[dict[str, Tensor]]) -> MLPEnsemble:
        with torch.random.fork_rng([]):
            mean = MLPEnsemble(self.structure["sizes"], len(iterates))
        mean.load_state_dict({name: torch.cat([iterate[name] for iterate in iterates]) for name in iterates[0]})
        return mean

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        shape = "x".join(map(str, self.structure["sizes"][1:]))
        return [(1.0, f"{_describe_count(self.structure['ensemble_size'])}network ({shape}) on all inputs")]


class ModuleEnsemble(Trainable):
    """The mean of `ensemble_size` copies of a user's torch module, which maps (rows, columns) to one number a row."""

    kind = "model"

    def __init__(self, model: nn.Module, ensemble_size: int = 1) -> None:
        super().__init__()
        self.structure = {"ensemble_size": ensemble_size}
        self.members = nn.ModuleList(copy.deepcopy(model) for _ in range(ensemble_size))

    def call(self, member: nn.Module, prepared: Tensor) -> Tensor:
        return member(prepared)

    def outputs(self, prepared: Array) -> Array:
        if isinstance(prepared, np.ndarray):
            with torch.no_grad():
                return self.outputs(torch.from_numpy(prepared).to(next(self.parameters()).device)).cpu().numpy()
        return torch.stack([self.call(member, prepared).reshape(len(prepared)) for member in self.members])

    def average_iterates(self, iterates: Sequence[dict[str, Tensor]]) -> ModuleEnsemble:
        mean = copy.deepcopy(self)
        mean.structure["ensemble_size"], mean.members = len(iterates), nn.ModuleList()
        for iterate in iterates:
            single = copy.deepcopy(self)
            single.load_state_dict(iterate)
            mean.members.extend(single.members)
        return mean

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        return [(1.0, f"{_describe_count(len(self.members))}{type(self.members[0]).__name__} on all inputs")]


class ConvolutionalNetwork(nn.Sequential):
    def __init__(self, size: int, images: Sequence[ImageColumns]) -> None:
        trunk = ImageTrunk(size, images)
        super().__init__(trunk, nn.Linear(trunk.size, 64), nn.ReLU(), nn.Linear(64, 1))


class Convolutional(ModuleEnsemble):
    kind = "convolutional"

    def __init__(self, size: int, images: Sequence[ImageColumns], ensemble_size: int = 1) -> None:
        super().__init__(ConvolutionalNetwork(size, images), ensemble_size)
        self.structure |= {"size": size, "images": [[start, list(shape)] for start, shape in images]}


class ActionDistance(_Layers):
    """Minus the weighted squared distance from the action to a network's prediction, to the power `exponent`.

    A row holds `observation_size` observation columns and then `action_size` action columns.
    """

    kind = "action-distance"
    factors: Tensor

    def __init__(self, observation_size: int, action_size: int, exponent: float = 1.0) -> None:
        super().__init__()
        self.structure = {"observation_size": observation_size, "action_size": action_size, "exponent": exponent}
        self.exponent = exponent
        self.observation_columns = slice(observation_size)
        self.action_columns = slice(observation_size, observation_size + action_size)
        self._add_layers([observation_size, 64, 64, action_size], ensemble_size=1)
        self.register_buffer("factors", torch.ones(action_size))

    def compute_distances(self, observations: Array, actions: Array) -> Array:
        errors = self.apply_layers(observations)[0] - actions
        return (errors * errors) @ self.get_tensors(errors).factors

    def forward(self, rows: FeatureBatch) -> Array:
        observations, actions = rows.transformed[:, self.observation_columns], rows.standardised[:, self.action_columns]
        # The addend keeps a root's gradient finite.
        return self.clip_output(-((self.compute_distances(observations, actions) + 1e-12) ** self.exponent))

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        name = "squared distance" if self.exponent == 1 else "distance"
        return [(-1.0, f"{name} from the expert's predicted action (about 1 for a random action)")]


class StateNetwork(_Layers):
    """A network on a row's first `observation_size` columns, which hold the observation."""

    kind = "state-network"

    def __init__(self, observation_size: int) -> None:
        super().__init__()
        self.structure = {"observation_size": observation_size}
        self.observation_columns = slice(observation_size)
        self._add_layers([observation_size, 64, 64, 1], ensemble_size=1)

    def forward(self, rows: FeatureBatch) -> Array:
        return self.clip_output(self.apply_layers(rows.transformed[:, self.observation_columns])[0, :, 0])


class PiecewiseLinear(Term):
    """Σ_k slope_k · clip(x[column_k], low_k, high_k), in env units: the sparse, readable part of a reward.

    x holds the input columns, and then the distance of each of `relations`.
    """

    kind = "ramps"
    column: Tensor
    low: Tensor
    high: Tensor
    slope: Tensor

    def __init__(self, count: int, relations: Sequence[Sequence[Any]] = ()) -> None:
        super().__init__()
        self.structure = {"count": count, "relations": [list(relation) for relation in relations]}
        self.relations = [Relation(*relation) for relation in relations]
        self.register_buffer("column", torch.zeros(count, dtype=torch.int64))
        for name in ("low", "high", "slope"):
            self.register_buffer(name, torch.zeros(count))

    @classmethod
    def of(cls, relations: Sequence[Relation] = (), **arrays: np.ndarray) -> PiecewiseLinear:
        term = cls(len(arrays["column"]), relations)
        term.load_state_dict({name: torch.as_tensor(array) for name, array in arrays.items()})
        return term

    def forward(self, rows: FeatureBatch) -> Array:
        own, inputs = self.get_tensors(rows.raw), append_distances(rows.raw, self.relations)
        # Measured from each lower bound: a column with a large offset would otherwise cost float32 its digits.
        return (clip(select_columns(inputs, own.column), own.low, own.high) - own.low) @ own.slope

    def tabulate(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each column, the knots of its function and the values there."""
        own, table = self.get_tensors(np.empty(0)), {}
        for column in np.unique(own.column).tolist():
            low, high, slope = (array[own.column == column] for array in (own.low, own.high, own.slope))
            knots = np.unique([low, high])
            table[column] = knots, (np.clip(knots[:, None], low, high) - low) @ slope
        return table

    def name_columns(self, names: Sequence[str]) -> list[str]:
        return [*names, *(relation.name for relation in self.relations)]

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        """A column's factor is the larger of its function's mean slopes on the two sides of its peak."""
        rows, names = [], self.name_columns(names)
        std = np.append(std, np.full(len(self.relations), np.inf))
        for column, (knots, values) in self.tabulate().items():
            peak = knots[values == values.max()]
            sides = [(knots[0], peak[0], values.max() - values[0]), (peak[-1], knots[-1], values[-1] - values.max())]
            start, end, change = max(sides, key=lambda side: abs(side[2]))
            slope = change / (end - start) if change else 0.0
            both = all(side[2] for side in sides)
            text = f"{names[column]}, from {start:.3g} to {end:.3g}" + both * f", with its peak at {peak[0]:.3g}"
            rows.append((abs(slope) * min(end - start, 2 * std[column]), slope, text))
        return [(slope, text) for _, slope, text in sorted(rows, reverse=True)]


def _describe_count(ensemble_size: int) -> str:
    return f"mean of {ensemble_size} x " if ensemble_size > 1 else ""
