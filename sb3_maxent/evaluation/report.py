"""One self-contained HTML page about a reward, verdict first, and the same figures for scripts."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from sb3_maxent.algorithms.likelihood.summary import WeightSummary
from sb3_maxent.common.extras import require
from sb3_maxent.evaluation.evaluate import Evaluation
from sb3_maxent.evaluation.explain import Inspection
from sb3_maxent.evaluation.plots import plot_episode_rewards, plot_learning_curves, plot_reward, plot_terms, read_curves
from sb3_maxent.evaluation.verdict import BAD_BELOW, GOOD_FROM
from sb3_maxent.rewards.reward import Reward, RewardFunction


class Report:
    def __init__(
        self,
        evaluation: Evaluation,
        reward: RewardFunction,
        env: Any,
        *,
        title: str = "Reward report",
        feature_names: Sequence[str] | None = None,
        run_dir: Path | None = None,
    ) -> None:
        self._evaluation, self._reward, self._env = evaluation, reward, env
        self._title, self._names, self._run_dir = title, feature_names, run_dir
        self._weights = WeightSummary.from_list(getattr(reward, "weight_summary", None) or [])
        episodes = evaluation.episodes
        expert_batch = episodes["expert"] if episodes["expert"][0].actions is not None else episodes["retrained"]
        self._importance = Inspection(reward, expert_batch + episodes["random"], env, feature_names).importance()

    def to_json(self) -> dict[str, Any]:
        terms = self._reward.module.describe() if isinstance(self._reward, Reward) else []
        return self._evaluation.to_json() | {
            "importance": {item.name: fraction for item, fraction in self._importance},
            "terms": [{"factor": factor, "of": what} for factor, what in terms],
            # JSON has no NaN.
            "weights": {
                name: {k: v if v == v else None for k, v in row._asdict().items()}
                for name, row in self._weights.items()
            },
        }

    def to_html(self) -> str:
        template = require("jinja2", "evaluation").Template(
            files(__package__).joinpath("report.html").read_text(encoding="utf-8"), autoescape=True
        )
        pictures = {caption: _encode_png(figure) for caption, figure in self._figures().items()}
        return template.render(
            **self.to_json(),
            title=self._title,
            weight_rows=self._weights.format_rows(),
            pictures=pictures,
            good=GOOD_FROM,
            bad=BAD_BELOW,
        )

    def _figures(self) -> dict[str, Any]:
        expert, retrained = (self._evaluation.episodes[name] for name in ("expert", "retrained"))
        shared = {"env": self._env, "others": retrained}
        figures = {}
        plottable = [
            item.name
            for item, _ in self._importance
            if item.column is not None and not (item.is_action and expert[0].actions is None)
        ]
        if len(plottable) >= 2:
            figures["The reward over its two main inputs, averaged over the others."] = plot_reward(
                self._reward, expert, *plottable[:2], feature_names=self._names, **shared
            )
        if isinstance(self._reward, Reward) and (figure := plot_terms(self._reward)):
            figures["Each term of the task reward's additive model."] = figure
        figures["The reward along episodes."] = plot_episode_rewards(self._reward, expert, **shared)
        figures["The new agent, as it trained on this reward alone."] = plot_learning_curves(self._evaluation)
        if self._run_dir and read_curves(self._run_dir):
            figures["The run that learned the reward."] = plot_learning_curves(self._run_dir)
        return figures


def _encode_png(figure: Any) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(content.getvalue()).decode()
