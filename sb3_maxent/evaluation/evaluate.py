"""Judge a reward without a true reward."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_maxent.algorithms.base import get_default_steps
from sb3_maxent.common.envs import EnvSource, get_time_limit, resolve_env
from sb3_maxent.common.extras import require
from sb3_maxent.common.vec_envs import strip_normalizer
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.rollouts import as_policy, make_random_policy
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.evaluation.closeness import Closeness
from sb3_maxent.evaluation.distances import epic_distance
from sb3_maxent.evaluation.retraining import STAGES, RetrainingEvaluator
from sb3_maxent.evaluation.transport import Difference
from sb3_maxent.evaluation.verdict import Metrics, Verdict, decide_verdict
from sb3_maxent.rewards.binding import bind_reward
from sb3_maxent.rewards.inputs import RewardInputs
from sb3_maxent.rewards.reward import Reward, RewardFunction, load_reward

_AGENT_COUNT = 3


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate_reward` found. "The new agent" is the one with the median closeness.

    :param verdict: "good", "weak", "bad" or "inconclusive"
    :param advice: what to do next
    :param closeness: of the new agent's behaviour to the demonstrations: 0 is a random policy, 1 more demonstrations
    :param closeness_range: the lowest and the highest closeness of the new agents
    :param agent_count: their number
    :param outlier_episodes: the indices of failed demonstrations, which the agents were not compared with
    :param estimated_score: an estimate of the retrain score: closeness, with credit for exceeding the expert
    :param hacked: whether the new agent has a higher return than the expert while behaving differently
    :param differences: the inputs in which it differs most
    :param returns: mean episode return under the judged reward, for the expert and each other policy
    :param ranking: the probability that a demonstration has a higher return than an episode of each other policy
    :param spread: mean EPIC distance between the rewards, if several were given
    :param steps: the new agent's budget
    :param curve: (steps, return, closeness) as the new agent trained
    :param agent: the new agent
    :param episodes: of the expert, a random policy and the new agent
    """

    verdict: Verdict
    advice: str
    closeness: float
    closeness_range: tuple[float, float]
    agent_count: int
    outlier_episodes: list[int]
    estimated_score: float
    hacked: bool
    differences: list[Difference]
    returns: dict[str, float]
    ranking: dict[str, float]
    spread: float | None
    steps: int
    curve: list[tuple[int, float, float]]
    agent: BaseAlgorithm = field(repr=False)
    episodes: dict[str, list[Trajectory]] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        metrics = {name: value for name, value in vars(self).items() if name not in ("agent", "episodes")}
        return metrics | {"differences": [difference._asdict() for difference in self.differences]}

    def __str__(self) -> str:
        low, high = self.closeness_range
        spread = f", from {low:.2f} to {high:.2f} over {self.agent_count} agents" * (self.agent_count > 1)
        return f"{self.verdict} (closeness {self.closeness:.2f}{spread}): {self.advice}"


def evaluate_reward(
    reward: RewardFunction | str | os.PathLike | Sequence[Any],
    env: EnvSource,
    demos: Any,
    *,
    seed: int = 0,
    steps: int | None = None,
    agent: Any = None,
    agent_count: int | None = None,
    workers: int = -1,
    feature_names: Sequence[str] | None = None,
) -> Evaluation:
    """Train new agents on `reward` alone, and judge the reward by what they do. The env's reward is never read.

    :param reward: any reward callable, or a saved reward's path. Of a list, such as several seeds' rewards, the first
        is judged and the spread between all is measured.
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param demos: anything that `load_demonstrations` takes; they may be held out from learning
    :param seed: seeds the new agents and the episodes
    :param steps: each new agent's budget; by default from the size of the observations
    :param agent: an SB3 algorithm class, an agent, or a function from an env to one; by default the tuned solver
    :param agent_count: how many new agents to train; by default 3, or 1 if `agent` is an instance
    :param workers: processes at once, if `env` is an id or a factory; -1 for one a core, 1 to stay in this process
    :param feature_names: a name for each observation column, then optionally each action column
    """
    require("ot", "evaluation")
    given = reward if isinstance(reward, list | tuple) else [reward]
    rewards: list[Any] = [load_reward(item) if isinstance(item, str | os.PathLike) else item for item in given]
    if not rewards or not all(map(callable, rewards)):
        raise ValueError(
            "`reward` must be a function of (state, action, next_state, done), a path, or a list of those."
        )
    is_instance = isinstance(agent, BaseAlgorithm)
    agent_count = (1 if is_instance else _AGENT_COUNT) if agent_count is None else agent_count
    if agent_count < 1 or (is_instance and agent_count > 1):
        raise ValueError(
            f"`agent_count` must be at least 1, and 1 if `agent` is an instance, not {agent_count}. For several "
            "agents, pass a function that makes one."
        )
    source, env = env, strip_normalizer(outer_env := resolve_env(env))
    episodes = load_demonstrations(demos, env)
    if steps is not None and steps < 1:
        raise ValueError(f"`steps` must be at least 1, not {steps}.")
    bound = [bind_reward(item, env) for item in rewards]
    steps = steps or get_default_evaluation_steps(env)
    evaluator = _make_evaluator(rewards[0], outer_env, episodes, seed, steps)
    expert_returns = _compute_expert_returns(evaluator, episodes)

    random_rollouts = evaluator.collect_episodes(make_random_policy(env.action_space, seed))
    inputs = make_reward_inputs(rewards[0], env, feature_names)
    all_columns = make_reward_inputs(None, env, inputs.feature_names).observation if inputs.ignore else None
    closeness = Closeness(inputs.observation, episodes, random_rollouts.episodes, seed, all_columns)
    expert = [episode for index, episode in enumerate(episodes) if index not in closeness.outliers]
    expert_returns = np.delete(expert_returns, closeness.outliers)
    model, retrainings = evaluator.train_agents(
        agent_count, steps, agent, Transitions.of(expert).state, source=source, workers=workers
    )
    values = [closeness(retraining.final.episodes) for retraining in retrainings]
    median_index = np.argsort(values)[(agent_count - 1) // 2]
    median = retrainings[median_index]
    median.snapshot.restore(model)
    final, halfway = median.final, median.stages[STAGES.index(0.5)]
    others = {"random": random_rollouts, "noisy": median.noisy, "half-trained": halfway, "retrained": final}
    returns = {"expert": float(expert_returns.mean())} | {name: float(o.returns.mean()) for name, o in others.items()}
    curve = [
        (
            stage.steps,
            float(stage.returns.mean()),
            values[median_index] if stage is final else closeness(stage.episodes),
        )
        for stage in median.stages
    ]
    metrics = Metrics(
        values[median_index],
        expert_return=returns["expert"],
        random_return=returns["random"],
        halfway_return=returns["half-trained"],
        agent_return=returns["retrained"],
        steps=steps,
        default_steps=get_default_evaluation_steps(env),
        is_distinguishable=closeness.is_distinguishable,
        overshoot=closeness.overshoot(final.episodes),
        ignored_goal=closeness.ignored_goal,
    )
    visited = random_rollouts.episodes + final.episodes + (episodes if episodes[0].actions is not None else [])
    distances = [epic_distance(*pair, visited, env, seed=seed) for pair in combinations(bound, 2)]
    return Evaluation(
        *decide_verdict(metrics),
        closeness=metrics.closeness,
        closeness_range=(min(values), max(values)),
        outlier_episodes=closeness.outliers,
        agent_count=agent_count,
        estimated_score=metrics.estimated_score,
        hacked=metrics.hacked,
        differences=closeness.differences(final.episodes),
        returns=returns,
        ranking={name: _compute_win_probability(expert_returns, other.returns) for name, other in others.items()},
        spread=float(np.mean(distances)) if distances else None,
        steps=steps,
        curve=curve,
        agent=model,
        episodes={"expert": expert, "random": random_rollouts.episodes, "retrained": final.episodes},
    )


def evaluate_policy_closeness(agent: Any, env: EnvSource, demos: Any, *, seed: int = 0) -> float:
    """The closeness of an existing policy, such as a cloned one."""
    env = strip_normalizer(outer_env := resolve_env(env))
    episodes = load_demonstrations(demos, env)
    evaluator = _make_evaluator(lambda state, action, next_state, done: np.zeros(len(done)), outer_env, episodes, seed)
    random_rollouts = evaluator.collect_episodes(make_random_policy(env.action_space, seed))
    closeness = Closeness(make_reward_inputs(None, env, None).observation, episodes, random_rollouts.episodes, seed)
    return closeness(evaluator.collect_episodes(as_policy(agent)).episodes)


def _make_evaluator(
    reward: RewardFunction, env: Any, episodes: list[Trajectory], seed: int, steps: int | None = None
) -> RetrainingEvaluator:
    longest = get_time_limit(env) or 2 * max(map(len, episodes))
    return RetrainingEvaluator(reward, env, longest_episode=longest, seed=seed, step_budget=steps)


def get_default_evaluation_steps(env: Any) -> int:
    return get_default_steps(env) * 2 // 3


def make_reward_inputs(reward: Any, env: Any, feature_names: Sequence[str] | None) -> RewardInputs:
    """The env's columns, under the names that the reward has for them and without those that it ignores."""
    own = reward.module.preprocessor.inputs if isinstance(reward, Reward) else None
    names = feature_names or (own.feature_names if own else None)
    ignore = own.ignore if own and names == own.feature_names else ()
    categories = own.categories if own and not names else None
    return RewardInputs(
        env.observation_space, env.action_space, feature_names=names, ignore=ignore, categories=categories
    )


def _compute_expert_returns(evaluator: RetrainingEvaluator, episodes: list[Trajectory]) -> np.ndarray:
    try:
        returns = evaluator.returns(episodes)
    except (TypeError, AttributeError) as error:
        if episodes[0].actions is not None:
            raise
        raise ValueError("The reward reads actions, but the demonstrations have none. Give some that do.") from error
    if not np.isfinite(returns).all():
        raise ValueError(
            f"The reward is NaN or infinite on demonstration {np.argmin(np.isfinite(returns))}. Fix it first."
        )
    return returns


def _compute_win_probability(first: np.ndarray, second: np.ndarray) -> float:
    """Ties count half."""
    return float((np.sign(first[:, None] - second).mean() + 1) / 2)
