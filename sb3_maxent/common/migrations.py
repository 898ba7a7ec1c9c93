"""Turns what earlier releases stored into today's structures. No other module knows an old format."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

# The package imports this module at start-up, so NumPy and Gymnasium are imported only where they are used.

_REWARD_KEYS = {
    "sharpness": "softplus_beta",
    "ending": "terminal_reward",
    "ending_weight": "terminal_weight",
    "ending_mean": "terminal_mean",
}
_VERSION_5_DEFAULTS = {
    "categories": {},
    "offset": 0.0,
    "shaping": [],
    "shaping_constant": 0.0,
    "termination_type": None,
    "terminal_reads_state": False,
}
_MODULE_PATHS = {"view": "preprocessor", "ending": "terminal_reward", "ending_scaler": "terminal_scaler"}
_BUFFER_NAMES = {"spread": "std", "sharpness": "precision"}
_TRAINER_NAMES = {
    "MaxEntLearner": "maxent",
    "ApprenticeshipLearner": "apprenticeship",
    "MaxMarginLearner": "max-margin",
    "NeuralMarginLearner": "neural",
    "ClassificationLearner": "structured-classification",
    "RelativeEntropyLearner": "relative-entropy",
    "GuidedCostLearner": "guided-cost",
}
_RELEASED_RUN_FILES = re.compile(
    r"reward\.safetensors|agent\.zip|demonstrations\.npz"
    r"|checkpoints/\d+/(agent\.zip|(reward|callback|agent_state)\.safetensors)"
    r"|logs/(progress(-\d+)?\.csv|events\.out\.tfevents\.[^/]+)"
)


def install_module_aliases() -> None:
    """A cloned agent's agent.zip pickles its feature extractor under the path that it had when it was saved."""

    def get_attribute(name: str) -> Any:
        if name != "Standardised":
            raise AttributeError(name)
        return import_module("sb3_maxent.algorithms.baselines.cloning").StandardizingExtractor

    alias = sys.modules["sb3_maxent.baselines.cloning"] = ModuleType("sb3_maxent.baselines.cloning")
    vars(alias)["__getattr__"] = get_attribute


def migrate_buffer_names(module: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """A torch `load_state_dict` pre-hook, since SB3 loads an agent's weights itself."""
    for old, new in _BUFFER_NAMES.items():
        if prefix + old in state_dict:
            state_dict[prefix + new] = state_dict.pop(prefix + old)


def migrate_reward(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] < 4:
        # Version 1 has no sharpness.
        defaults = {"softplus_beta": 1.0, "hides_terminal_observation": False, "weight_summary": None}
        content = (
            defaults | _rename_keys(content, _REWARD_KEYS) | {"tensors": _migrate_module_paths(content["tensors"])}
        )
        for term in filter(None, [*content["terms"], content["terminal_reward"]]):
            term["structure"] = _migrate_structure(term["structure"])
    if content["format_version"] < 5:
        content |= _VERSION_5_DEFAULTS
        for index, term in enumerate(content["terms"]):
            _migrate_term(content, term, f"terms.{index}.weight0")
    return content


def _migrate_term(content: dict[str, Any], term: dict[str, Any], first_layer: str) -> None:
    """Express two retired kinds of term by general ones."""
    import numpy as np

    structure, tensors = term["structure"], content["tensors"]
    if term["kind"] == "action-gap":
        # clip(t - d, -2, 0) = t + clip(-d, -2 - t, -t)
        tolerance = structure.get("tolerance", 0.0)
        content["constant"] += term["weight"] * tolerance
        sizes = {"observation_size": structure["observed"], "action_size": structure["acted"]}
        term |= {"kind": "action-distance", "structure": sizes | {"bounds": [-2 - tolerance, -tolerance]}}
    elif term["kind"] == "prospects":
        # A network on the leading columns, which ignores the others.
        size = len(tensors["preprocessor.scaler.mean"])
        tensors[first_layer] = np.pad(tensors[first_layer], [(0, 0), (0, size - structure["observed"]), (0, 0)])
        term |= {"kind": "perceptrons", "structure": {"sizes": [size, 64, 64], "ensemble_size": 1}}


def migrate_callback_state(state: dict[str, Any], read_reward: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    """:param read_reward: returns the reward that was stored with the state, if there is one"""
    if state["format_version"] < 2:
        state = _migrate_state_names(state)
    if state["format_version"] >= 3:
        return state
    identity, trainer = state["identity"], state["reward_trainer"]
    identity["episode weights"], identity["spaces or inputs"]["categories"] = None, {}
    name, kind, structure, _ = identity["options"]
    if name == "maxent":
        trainer["reward"] = read_reward() or _average_iterates(trainer, kind, structure)
        # The cloning penalty's weights follow the trained terms and their optimisers.
        trainer["modules"] = trainer["modules"][: len(trainer["modules"]) // 2 * 2]
        steps, updates = trainer["progress"]["steps"], trainer["progress"]["updates"]
        progress = {"steps": steps, "fitted_steps": steps * bool(trainer["reward"]), "updates": updates}
        progress |= {"reward_sum": 0.0, "terminations": 0, "history": [], "outliers": []}
        trainer |= {"progress": progress, "stages": [], "solver_reward": trainer["reward"]}
    return state


def _migrate_state_names(state: dict[str, Any]) -> dict[str, Any]:
    class_name, kind, structure, variant = state["identity"]["options"]
    state["identity"]["options"] = [_TRAINER_NAMES[class_name], kind, _migrate_structure(structure), variant]
    trainer = state["learner"]
    trainer["preprocessor"] = _migrate_module_paths(trainer.pop("view"))
    # An estimator of the user's own keeps its keys.
    if set(trainer.get("estimator", ())) == {"steps", "endings"}:
        trainer["estimator"] = _rename_keys(trainer["estimator"], {"endings": "terminations"})
    if variant == "ImportanceWeighted":
        # It kept only each episode's total log-density. A step list ends with `done`.
        episodes = trainer["estimator"]["episodes"]
        trainer["estimator"]["episodes"] = [
            [steps, 0 * steps[-1] + total / len(steps[-1])] for steps, total in episodes
        ]
    return state | {"reward_trainer": trainer}


def _average_iterates(trainer: dict[str, Any], kind: str, structure: dict[str, Any]) -> dict[str, Any] | None:
    """The reward of a state whose iterates alone determine it. Any other is fitted again from its rollouts."""
    import numpy as np

    if len(trainer["modules"]) > 2 or kind == "perceptrons":
        return None
    iterates = [*trainer["iterates"], {"terms": trainer["modules"], "ending_mean": trainer["progress"]["ending_mean"]}]
    states = [iterate["terms"][0] for iterate in iterates]
    tensors: dict[str, Any] = {}
    if "ensemble_size" in structure:
        structure = structure | {"ensemble_size": len(states)}
        for index, state in enumerate(states):
            tensors |= {name.replace("members.0.", f"members.{index}.", 1): values for name, values in state.items()}
    else:
        tensors = states[0] | {
            name: np.asarray(np.mean([state[name] for state in states], 0)) for name in ("weight", "bias")
        }
    tensors = {f"terms.0.{name}": values for name, values in tensors.items()}
    tensors |= {f"preprocessor.{name}": values for name, values in trainer["preprocessor"].items()}
    terms = [{"weight": 1.0, "kind": kind, "structure": structure}]
    scalars = {"step_sign": 0.0, "softplus_beta": 1.0, "terminal_weight": 1.0, "terminal_mean": 0.0}
    constant = -float(np.mean([iterate["ending_mean"] for iterate in iterates]))
    return (
        _VERSION_5_DEFAULTS
        | scalars
        | {"terms": terms, "terminal_reward": None, "constant": constant, "tensors": tensors}
    )


def _rename_keys(mapping: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in mapping.items()}


def _migrate_structure(structure: dict[str, Any]) -> dict[str, Any]:
    return _rename_keys(structure, {"members": "ensemble_size"})


def _migrate_module_paths(tensors: dict[str, Any]) -> dict[str, Any]:
    """Only a path's first two parts are ours. The rest may belong to a user's model."""
    paths = {key: key.split(".") for key in tensors}
    renamed = {key: [_MODULE_PATHS.get(part, part) for part in parts[:2]] + parts[2:] for key, parts in paths.items()}
    return {".".join(renamed[key]): tensor for key, tensor in tensors.items()}


def migrate_problem(problem: Any, identity: dict[str, Any], agent_space: Any, fingerprint: Callable[..., str]) -> Any:
    """`problem` as the release that saved `identity` posed it, so that its state continues on the same terms."""
    from sb3_maxent.common.spaces import space_to_json

    # Images used to be read as SB3 transposes them.
    stored_space = identity["spaces or inputs"]["observation_space"]
    if stored_space == space_to_json(agent_space) != space_to_json(problem.observation_space):
        problem = replace(problem, observation_space=agent_space)
    demos = migrate_demonstrations(problem.demos, identity["demonstrations"], fingerprint)
    return problem if demos is problem.demos else replace(problem, demos=demos)


def migrate_demonstrations(demos: Sequence[Any], stored: str, fingerprint: Callable[..., str]) -> Any:
    """A terminated episode without its final observation used to lose its last step. Drop it, if `stored` did."""
    from sb3_maxent.common.arrays import compare_rows, take

    def drop_last_step(demo: Any) -> Any:
        known = replace(demo, terminal_observation_known=True)
        if demo.terminal_observation_known or not compare_rows(*(take(demo.observations, [i]) for i in (-2, -1)))[0]:
            return known
        return replace(known, observations=take(demo.observations, slice(-1)), actions=demo.actions[:-1])

    if all(demo.terminal_observation_known for demo in demos) or fingerprint(demos) == stored:
        return demos
    shortened = [drop_last_step(demo) for demo in demos if demo.terminal_observation_known or len(demo) > 1]
    return shortened if shortened and fingerprint(shortened) == stored else demos


def migrate_run_record(record: dict[str, Any], directory: Path) -> dict[str, Any]:
    """A record without `config` had the defaults, and one without `files` owns the names that its release wrote."""
    record = {"config": {}, "stops_early": False} | record
    if "files" in record:
        return record
    paths = [path for pattern in ("*", "logs/*", "checkpoints/*/*") for path in directory.glob(pattern)]
    # A checkpoint's reward was written first, and cloning wrote none.
    has_reward = record["method"] != "cloning"
    names = [
        path.relative_to(directory).as_posix()
        for path in paths
        if path.parent.parent != directory / "checkpoints" or path.with_name("reward.safetensors").exists()
    ]
    files = [name for name in names if _RELEASED_RUN_FILES.fullmatch(name)]
    return record | {"files": [name for name in files if has_reward or not name.startswith(("reward", "checkpoints"))]}
