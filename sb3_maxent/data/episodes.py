"""Episode boundaries and terminations, decided from evidence, in this one place for every source."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import Batch, compare_rows, concatenate_batches, get_batch_size, get_leaves, take
from sb3_maxent.data.readers.raw import FLAG_ROLES, ReadOptions, StepTable

# A mismatch of this many median absolute errors is eight standard deviations of Gaussian noise.
_NOISE_TOLERANCE = 12
_MAX_NOISE_FRACTION = 0.2
_MAX_DROPPED_ROW_FRACTION = 0.02
_ROUND_LENGTH = 100


@dataclass
class RawEpisode:
    """An unchecked episode. It lacks its final observation if it has as many actions as observations.

    :param terminated: None while undecided
    :param steps: env steps taken, at most
    :param done: the last row's ambiguous `done` flag, if the source has one
    """

    observations: Batch
    actions: Any
    terminated: bool | None
    steps: int
    table: StepTable
    done: bool | None = None
    terminal_observation_known: bool = True


def split_episodes(table: StepTable, options: ReadOptions) -> list[RawEpisode]:
    """The episodes of `table` that hold at least one step."""
    if episode := _read_complete_episode(table):
        return [episode]
    row_count, is_final = _find_final_rows(table)
    if not row_count:
        return []
    last_step = max(0, row_count - 1 - is_final[-1])
    flags = {
        role: _expand_flags(getattr(table, role), row_count, last_step)
        for role in FLAG_ROLES
        if getattr(table, role) is not None
    }
    flagged = np.any([np.zeros(row_count, bool), *flags.values()], axis=0)
    # In mid-episode, a missing action is an error to report.
    is_final[:-1] &= (flagged | np.append(False, flagged[:-1]))[:-1]
    jumps = np.zeros(row_count, bool) if table.next_observations is None else _find_jumps(table, flagged)
    ends = _find_ends(table, flags, flagged, is_final, jumps, options)
    terminal_known = np.broadcast_to(table.terminal_observation_known, row_count)
    episodes = []
    for start, end in pairwise([0, *ends]):
        observations, step_end = take(table.observations, slice(start, end)), end
        if table.next_observations is not None:
            observations = concatenate_batches([observations, take(table.next_observations, slice(end - 1, end))])
        elif is_final[end - 1] or (end - start > 1 and flagged[end - 2] and not flagged[start:end].all()):
            step_end -= 1
        last = {role: bool(values[max(start, step_end - 1) : end].any()) for role, values in flags.items()}
        terminated = last.get("terminated", _combine_flags(last.get("truncated"), last.get("done")))
        if get_batch_size(observations) > 1 or (terminated and table.actions is not None and step_end > start):
            # A dropped row leaves a jump in the observations or in the step numbers.
            steps = step_end - start + int(jumps[start : end - 1].sum())
            steps = max(steps, _count_elapsed_steps(take(table.step_numbers, slice(start, step_end))))
            actions = take(table.actions, slice(start, step_end))
            known = bool(terminal_known[end - 1])
            episodes.append(RawEpisode(observations, actions, terminated, steps, table, last.get("done"), known))
    return episodes


def _read_complete_episode(table: StepTable) -> RawEpisode | None:
    """The fast path, for T+1 observations, T actions and one flag, as every `Trajectory` has."""
    others = (table.next_observations, table.truncated, table.done, table.step_numbers)
    if not (table.is_episode and isinstance(table.terminated, bool | np.bool_)) or any(o is not None for o in others):
        return None
    shapes = {array.shape[:1] for array in get_leaves(table.observations)}
    steps = len(table.actions) if getattr(table.actions, "ndim", 0) else 0
    if not steps or shapes != {(steps + 1,)}:
        return None
    known = bool(table.terminal_observation_known)
    return RawEpisode(table.observations, table.actions, bool(table.terminated), steps, table, None, known)


def _combine_flags(truncated: bool | None, done: bool | None) -> bool | None:
    return False if truncated else None if truncated is None else done


def _find_final_rows(table: StepTable) -> tuple[int, np.ndarray]:
    """The number of rows, and which of them hold an observation but no action."""
    if any(np.ndim(a) == 0 for field in (table.observations, table.actions) for a in get_leaves(field)):
        raise ValueError("Observations and actions must be arrays with one row a step.")
    others = [
        array for name in ("actions", *FLAG_ROLES) for array in get_leaves(getattr(table, name)) if np.ndim(array)
    ]
    counts = {len(array) for field in (table.observations, table.next_observations) for array in get_leaves(field)}
    row_count, lengths = max(counts), {len(array) for array in others}
    if len(counts) > 1 or not lengths <= {row_count, row_count - (table.next_observations is None)}:
        raise ValueError(
            f"The arrays differ in length: {sorted(counts)} observations, against {sorted(lengths)} rows of actions "
            "and flags. Give each one row a step, or pass a list with one entry an episode."
        )
    is_final = np.zeros(row_count, bool)
    if table.next_observations is None and getattr(table.actions, "dtype", np.dtype(int)).kind == "f":
        is_final[: len(table.actions)] = np.isnan(table.actions).all(axis=tuple(range(1, table.actions.ndim)))
    is_final[-1:] |= row_count - 1 in (lengths if table.actions is None else {get_batch_size(table.actions)})
    return row_count, is_final


def _expand_flags(flags: Any, row_count: int, last_step: int) -> np.ndarray:
    flags, expanded = np.asarray(flags), np.zeros(row_count, bool)
    if (flags.ndim and flags.size != len(flags)) or not ((flags == 0) | (flags == 1)).all():
        raise ValueError(f"End-of-episode flags must be true or false, one a row; these begin {flags.ravel()[:5]}.")
    expanded[slice(flags.size) if flags.ndim else last_step] = flags.ravel() if flags.ndim else flags
    return expanded


def _find_ends(
    table: StepTable,
    flags: dict[str, np.ndarray],
    flagged: np.ndarray,
    is_final: np.ndarray,
    jumps: np.ndarray,
    options: ReadOptions,
) -> list[int]:
    """The index after each episode's last row."""
    row_count, limit, has_next = len(flagged), options.rows_per_episode, table.next_observations is not None
    cuts = flagged & ~np.append(is_final[1:], False) | is_final
    if table.is_episode and not cuts[:-1].any():
        return [row_count]
    repeats = np.any([np.zeros(row_count, bool), *(f & np.append(f[1:], False) for f in flags.values())], axis=0)
    repeats &= cuts & ~is_final
    periodic = _has_periodic_truncations(flags.get("truncated"), limit)
    if not table.has_exact_flags and _do_flags_repeat(table, flagged, repeats, jumps, periodic, options):
        cuts = is_final | (
            flags["truncated"] if periodic else cuts & ~repeats & (not table.is_episode and not has_next)
        )
    elif not has_next and row_count > 2 and np.flatnonzero(flagged).tolist() == [row_count - 2]:
        # One row after the only flag is the final observation.
        cuts[-2] = False
    if not table.is_episode or cuts[:-1].any():
        cuts |= jumps
    cuts[-1] = True
    ends: list[int] = (np.flatnonzero(cuts) + 1).tolist()
    if not limit or table.is_episode:
        return ends
    if has_next:
        # Two pieces that are together one row short of the time limit are one episode with a dropped row.
        pieces = zip([0, *ends], ends, ends[1:], strict=False)
        dropped = {end for start, end, after in pieces if after - start == limit - 1 and not flags}
        return [end for end in ends if end not in dropped]
    return ends if "truncated" in flags else _cut_at_limit(table, ends, is_final, limit, has_flags=bool(flags))


def _cut_at_limit(table: StepTable, ends: list[int], is_final: np.ndarray, limit: int, *, has_flags: bool) -> list[int]:
    may_be_final = is_final | (table.actions is None)
    if not has_flags and ends[-1] > limit and ends[-1] % limit > may_be_final[-1]:
        raise ValueError(
            f"{ends[-1]} rows are more than an episode's {limit}, and nothing marks where episodes end. "
            "Add an `episode` column or `terminations` and `truncations`, or pass a list with one entry each."
        )
    return [
        cut
        for start, end in pairwise([0, *ends])
        for cut in (*range(start + limit, end - int(may_be_final[end - 1]), limit), end)
    ]


def _do_flags_repeat(
    table: StepTable, flagged: np.ndarray, repeats: np.ndarray, jumps: np.ndarray, periodic: bool, options: ReadOptions
) -> bool:
    """Whether a flag can be set inside an episode. If not, consecutive flags are episodes of one step."""
    if options.repeated_flags is not None or not repeats.any():
        return bool(options.repeated_flags)
    if table.next_observations is not None:
        moves = ~compare_rows(take(table.observations, repeats), take(table.next_observations, repeats))
        return not jumps[repeats].any() and (table.is_episode or bool(moves.any()))
    run_lengths = np.diff(np.flatnonzero(np.diff(flagged, prepend=False, append=False)))[::2]
    fits_one_episode = len(run_lengths) == 1 and flagged[-1] and len(flagged) <= (options.rows_per_episode or 0) + 1
    if table.is_episode or periodic or fits_one_episode or ((run_lengths == 2).all() and not flagged.all()):
        return True
    raise ValueError(
        f"An end-of-episode flag is set on consecutive rows, from row {repeats.argmax()}, which is ambiguous. Add an "
        "`episode` column; or pass repeated_flags=True if a flag stays set within one episode, and "
        "repeated_flags=False if these rows are episodes of one step."
    )


def _has_periodic_truncations(truncated: np.ndarray | None, limit: int | None) -> bool:
    """Whether time limits alone delimit the episodes, as in D4RL's mazes."""
    if truncated is None or not truncated.any():
        return False
    *periods, remainder = np.diff([-1, *np.flatnonzero(truncated), len(truncated) - 1])
    is_regular = len(periods) > 1 or periods[0] - (limit or -1) in (0, 1)
    return bool(len(set(periods)) == 1 and remainder <= periods[0] and is_regular and periods[0] > 1)


def _find_jumps(table: StepTable, flagged: np.ndarray) -> np.ndarray:
    """The rows whose next observation differs from the following row's observation by more than noise."""
    jumps = np.zeros(len(flagged), bool)
    for before, after in zip(get_leaves(table.next_observations), get_leaves(table.observations), strict=True):
        if before.shape != after.shape:
            raise ValueError(f"Observations are shaped {after.shape[1:]} but next observations {before.shape[1:]}.")
        before, after, inside = before.reshape(len(before), -1)[:-1], after.reshape(len(after), -1)[1:], ~flagged[:-1]
        if before.dtype.kind != "f":
            jumps[:-1] |= (before != after).any(axis=1)
            continue
        differs = ~np.isclose(before, after, rtol=1e-4, atol=1e-6, equal_nan=True)
        if inside.any() and differs[inside].any(axis=1).mean() > 0.5:
            errors, std = np.abs(before - after), after.std(axis=0)
            noise = np.median(errors[inside], axis=0)
            # Shuffled transitions differ by as much as the data vary.
            if np.median((noise < _MAX_NOISE_FRACTION * std)[std > 0].tolist() or [0]):
                differs &= errors > _NOISE_TOLERANCE * noise
        jumps[:-1] |= differs.any(axis=1)
    return jumps


def _count_elapsed_steps(step_numbers: np.ndarray | None) -> int:
    """Steps from the first row to the last, dropped rows included."""
    if step_numbers is None or len(step_numbers) < 3 or not (interval := np.median(np.diff(step_numbers))) > 0:
        return 0
    return round((step_numbers[-1] - step_numbers[0]) / interval) + 1


def infer_terminations(
    episodes: list[RawEpisode], limit: int | None, stride: int, is_terminal: Callable[[Any], bool] | None = None
) -> str:
    """Decide the terminations that flags left open. Returns why any remain undecided.

    :param limit: the env's time limit, in rows
    :param stride: rows for each env step
    :param is_terminal: whether a final observation is known to be a terminal state
    """
    uses_done = any(episode.done for episode in episodes)
    for episode in (episode for episode in episodes if episode.terminated is None):
        if (uses_done and episode.done is False) or (limit and episode.steps > limit - stride):
            episode.terminated = False
        if is_terminal and is_terminal(take(episode.observations, -1)):
            episode.terminated = True
    undecided = [episode for episode in episodes if episode.terminated is None]
    if not undecided or not limit:
        return "the env has no time limit to compare its length with"
    doubt = _find_doubt(undecided, max(episode.steps for episode in episodes), limit, stride)
    for episode in () if doubt else undecided:
        episode.terminated = True
    return doubt


def _find_doubt(short_episodes: list[RawEpisode], longest: int, limit: int, stride: int) -> str:
    """Evidence against "shorter than the time limit means terminated"."""
    counts = Counter(episode.steps for episode in short_episodes)
    at_longest = counts.pop(longest, 0)
    if longest > limit + stride:
        return f"an episode has {longest} steps, so the env's time limit of {limit} is not the recording's"
    if any(episode.done is False for episode in short_episodes):
        return f"it is shorter than the time limit of {limit}, but `done` is never set"
    if (at_longest > 2 * max(counts.values(), default=0.5)) or (at_longest and longest % _ROUND_LENGTH == 0):
        return f"{at_longest} episodes stop at exactly {longest} steps, short of the time limit of {limit}"
    if limit - min(episode.steps for episode in short_episodes) <= np.round(_MAX_DROPPED_ROW_FRACTION * limit):
        return f"it is only just short of the time limit of {limit}, as if rows were dropped"
    return ""
