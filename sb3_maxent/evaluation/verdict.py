"""From the metrics to a verdict, and what to do next."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["good", "weak", "bad", "inconclusive"]

GOOD_FROM = 0.7
BAD_BELOW = 0.35
_EXPERT_RETURN_FRACTION = 0.9
_MIN_IMPROVEMENT = 0.1
_MIN_STEPS = 3000


@dataclass(frozen=True)
class Metrics:
    """Returns are mean episode sums under the reward being judged, never under the env's own."""

    closeness: float
    expert_return: float
    random_return: float
    halfway_return: float
    agent_return: float
    steps: int
    default_steps: int
    is_distinguishable: bool = True
    overshoot: float = 0.0
    ignored_goal: str = ""

    @property
    def expert_margin(self) -> float:
        return self.expert_return - self.random_return

    @property
    def prefers_expert(self) -> bool:
        return self.expert_margin > 1e-6 * abs(self.expert_return)

    @property
    def estimated_score(self) -> float:
        """Closeness, except that outdoing the expert counts for the agent, and doing the task by luck does not."""
        return self.closeness + 2 * self.overshoot if self.prefers_expert else min(self.closeness, 0.0)

    @property
    def hacked(self) -> bool:
        """The agent has a higher return than the expert while behaving differently."""
        return self.agent_return > self.expert_return + 1e-6 * abs(self.expert_return) and self.closeness < GOOD_FROM


def decide_verdict(metrics: Metrics) -> tuple[Verdict, str]:
    if not metrics.is_distinguishable:
        return "inconclusive", (
            "The demonstrations differ from a random policy no more than from each other. "
            "Give more of them, or better ones."
        )
    # First, since an agent can do the task by luck: on a reward of 0, its entropy bonus may keep it alive.
    margin, progress = metrics.expert_margin, metrics.agent_return - metrics.random_return
    if not metrics.prefers_expert:
        return (
            "bad",
            "A random policy has as high a return as the demonstrations. Check its sign, or learn it again.",
        )
    if metrics.closeness >= GOOD_FROM:
        return "good", "A new agent trained on this reward alone behaves like the demonstrations. Use it."
    failure: Verdict = "bad" if metrics.closeness < BAD_BELOW else "weak"
    if metrics.ignored_goal:
        return failure, (
            f"The demonstrations reduce the {metrics.ignored_goal}, and the reward ignores part of it. "
            "Learn it again without those columns in `ignore`."
        )
    too_few_steps = metrics.steps < min(_MIN_STEPS, metrics.default_steps)
    if progress >= _EXPERT_RETURN_FRACTION * margin and not too_few_steps:
        return failure, (
            "A new agent reaches about the expert's return, or more, by doing something else. Learn for more steps, "
            "or hide the inputs that it exploits with `ignore`."
        )
    still_learning = metrics.agent_return - metrics.halfway_return > _MIN_IMPROVEMENT * margin
    if too_few_steps or still_learning or metrics.steps < metrics.default_steps / 2:
        more = max(2 * metrics.steps, metrics.default_steps)
        return "inconclusive", f"The new agent had too few steps to tell. Evaluate again with steps={more}."
    return failure, (
        "The reward prefers the demonstrations, but a new agent stalls short of them. Learn for more steps, "
        "or with fewer inputs, so that the reward has a simpler slope."
    )
