"""Which of a source's columns or arrays play which role."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import get_leaves

VECTOR_ROLES = ("observations", "actions", "next_observations")
_EPISODE_STEMS = ("episode", "episodes", "ep", "traj", "trajectory")
_NAMES = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "terminated": ("terminations", "terminated"),
    "truncated": ("truncations", "truncated", "timeouts"),
    # These are set at a time limit too, or may be.
    "done": ("terminals", "terminal", "dones", "done"),
    "episode": tuple(
        stem + suffix
        for stem in _EPISODE_STEMS
        for suffix in ("", "_id", "_ids", "_index", "_idx", "_number", "_num", "_no", "_nr")
    ),
    "step": ("step", "timestep", "time_step", "frame_index", "t"),
    "time": ("time", "timestamp"),
    "lengths": ("lengths", "episode_lengths", "length"),
    "mask": ("mask", "masks", "valid"),
}
_ROLE_OF = {name: role for role, names in _NAMES.items() for name in names}
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[^\d\s()\[\]][^()\[\]]*[)\]]\s*$")


def normalize_name(name: Any) -> str:
    """A column name, whatever its case, padding and word separators."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def normalize_mapping(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The `columns` option, keyed by role."""
    if unknown := [key for key in given or {} if key not in _ROLE_OF]:
        raise ValueError(f"`columns` has the key {unknown[0]!r}. Its keys are {list(_NAMES)}, and its values names.")
    return {_ROLE_OF[key]: names for key, names in (given or {}).items()}


def find_roles(header: Sequence[Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Role to column indices: a list, or for Dict observations a dict of lists. A missing name is a KeyError."""
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        indices.setdefault(normalize_name(name), []).append(index)
    for index, name in enumerate(header):
        # "action_0 (Nm)" is also found without its unit.
        if isinstance(name, str) and _UNIT.search(name):
            indices.setdefault(normalize_name(_UNIT.sub("", name)), []).append(index)

    def find_index(name: Any) -> int:
        if not isinstance(name, str) and normalize_name(name) not in indices and -len(header) <= name < len(header):
            return name % len(header)
        found = indices[normalize_name(name)]
        if len(found) > 1:
            raise ValueError(f"The column name '{name}' stands {len(found)} times, which is ambiguous. Rename one.")
        return found[0]

    def locate(names: Any) -> Any:
        if isinstance(names, Mapping):
            return {key: locate(value) for key, value in names.items()}
        return [find_index(name) for name in ([names] if isinstance(names, str | int | np.integer) else names)]

    chosen = normalize_mapping(given)
    roles = {role: locate(names) for role, names in chosen.items() if names is not None}
    used = list_used_indices(roles)
    free = [name for name, found in indices.items() if found[0] not in used]
    for role, names in _NAMES.items():
        if role not in chosen and (found := _find_default_names(free, names, numbered=role in VECTOR_ROLES)):
            roles[role] = locate(found)
    if "observations" not in roles:
        raise KeyError("obs_0")
    return roles


def list_used_indices(roles: dict[str, Any]) -> list[int]:
    return sorted({index for found in roles.values() for indices in get_leaves(found) for index in indices})


def _find_default_names(present: Sequence[str], stems: Sequence[str], *, numbered: bool) -> list[str]:
    for stem in stems:
        matches = [match for name in present if numbered and (match := re.fullmatch(rf"{stem}_?(\d+)", name))]
        matches.sort(key=lambda match: int(match[1]))
        numbers = [int(match[1]) for match in matches]
        if numbers and (numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers)))):
            raise ValueError(
                f"The {stem} columns are numbered {numbers}, so one is missing or doubled. "
                "Fix the header, or list the columns in `columns`."
            )
        if matches or stem in present:
            return [match[0] for match in matches] or [stem]
    return []
