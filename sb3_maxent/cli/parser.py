"""The command's options."""

import argparse
import ast
import json
import re
from dataclasses import fields
from typing import Any

from sb3_maxent import __version__
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.registry import METHODS


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-maxent", description="Learn a reward from demonstrations, and judge it.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        sub.set_defaults(handler=handler)
        return sub

    demo = command("demo", "demo:demo", "learn a reward on Pendulum, and train a new agent on it")
    demo.add_argument(
        "--steps", type=_parse_positive, default=6000, help="env steps to learn; retraining gets half more"
    )
    demo.add_argument("--seed", type=int, default=0)

    train = command("train", "training:train", "learn a reward; writes DIR/reward.safetensors and DIR/agent.zip")
    _add_env(train, required=True)
    train.add_argument("--demos", required=True, nargs="+", metavar="PATH")
    train.add_argument("--out", required=True, metavar="DIR")
    train.add_argument("--method", choices=METHODS, default="maxent")
    train.add_argument("--form", choices=["projection", "max-margin"], help="of the apprenticeship method")
    train.add_argument("--steps", type=_parse_positive, help="env steps in all (default: from the observations' size)")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--n-envs", type=_parse_positive, metavar="N", help="copies of the env, for the maxent method")
    train.add_argument("--device", default="auto")
    train.add_argument("--quiet", action="store_true", help="no progress bar")
    existing = train.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="continue the run in DIR")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    _add_reward(train)
    _add_read_options(train)

    compare = command("compare", "training:compare", "run several methods and seeds, and judge each reward")
    _add_env(compare, required=True)
    compare.add_argument("--demos", required=True, nargs="+", metavar="PATH")
    compare.add_argument("--methods", nargs="+", choices=METHODS, metavar="NAME", help="default: all that fit the env")
    compare.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="S", help="default: 0 1 2")
    compare.add_argument("--steps", type=_parse_positive, help="env steps for learning")
    compare.add_argument("--eval-steps", type=_parse_positive, help="env steps for each new agent")
    compare.add_argument("--out", default="runs/compare", metavar="DIR", help="a rerun does only what is missing here")
    compare.add_argument("--workers", type=int, default=-1, help="processes at once (default: one a core)")
    compare.add_argument("--ray", nargs="?", const="auto", metavar="ADDRESS", help="run on a Ray cluster")
    _add_reward(compare)
    _add_read_options(compare)

    report = command("report", "report:report", "judge a reward, and write one HTML page about it")
    report.add_argument("source", nargs="?", metavar="RUN_DIR", help="a run directory, or a reward file")
    report.add_argument("--reward", nargs="+", metavar="PATH", help="the first is judged; more give the spread")
    report.add_argument("--features", metavar="MODULE:FUNCTION", help="the function that the reward was learned with")
    report.add_argument("--demos", nargs="+", metavar="PATH", help="default: the run's own")
    _add_env(report, required=False)
    report.add_argument("--steps", type=_parse_positive, help="env steps for each new agent")
    report.add_argument("--agent-count", type=_parse_positive, metavar="N", help="new agents to train (default: 3)")
    report.add_argument("--workers", type=int, default=-1, help="processes at once (default: one a core)")
    report.add_argument("--seed", type=int, default=0)
    report.add_argument("--out", metavar="FILE", help="default: report.html in the run directory, or here")
    report.add_argument("--json", action="store_true", help="print the figures as JSON; a page only with --out")
    _add_read_options(report)

    record = command("record", "demonstrations:record", "record demonstrations")
    _add_env(record, required=True)
    record.add_argument("--out", required=True, metavar="PATH", help="a new .npz file, or a directory")
    source = record.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--model", metavar="ZIP", help="a saved SB3 agent. It holds pickles: use only one that you trust"
    )
    source.add_argument("--policy", metavar="MODULE:FUNCTION", help="a function from an observation to an action")
    source.add_argument("--keyboard", action="store_true", help="play yourself")
    record.add_argument("--algo", help="the class of --model, such as SAC or TQC (default: from the file)")
    record.add_argument("--vec-normalize", metavar="PKL", help="the model's VecNormalize statistics")
    record.add_argument(
        "--keys", nargs="+", type=_parse_assignment, metavar="KEY=ACTION", help="for --keyboard, as in a=0 d=1"
    )
    record.add_argument("--episodes", type=_parse_positive, default=10)
    record.add_argument("--max-steps", type=_parse_positive, help="cut episodes off here")
    record.add_argument("--stochastic", action="store_true", help="sample the model's actions")
    record.add_argument("--seed", type=int, default=0)

    inspect = command("inspect", "demonstrations:inspect", "describe demonstrations, and what does not fit an env")
    inspect.add_argument("demos", nargs="+", metavar="PATH")
    _add_env(inspect, required=False)
    _add_read_options(inspect)
    return parser


def _add_env(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--env", required=required, metavar="ID", help="an id, module:Id, or module:ClassOrFunction")
    parser.add_argument(
        "--env-kwargs", nargs="+", type=_parse_assignment, default=[], metavar="KEY=VALUE", help="or JSON"
    )


def _add_reward(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what the reward sees")
    group.add_argument("--inputs", nargs="+", choices=["obs", "action", "next_obs"])
    group.add_argument(
        "--feature-names",
        nargs="+",
        metavar="NAME",
        help="one for each observation column, or for each of your features",
    )
    group.add_argument("--ignore", nargs="+", type=_value, metavar="COLUMN", help="by position, name or Dict key")
    group.add_argument(
        "--features", metavar="FEATURES", help="make the reward linear in polynomial, rbf, fourier, or module:function"
    )
    parser.add_argument(
        "--episode-weights", nargs="+", type=float, metavar="W", help="one for each demonstration (maxent method)"
    )
    group = parser.add_argument_group("hyperparameters (all but --gamma are for the maxent method)")
    descriptions = dict(re.findall(r":param (\w+): (.*)", MaxEntConfig.__doc__ or ""))
    for name in (field.name for field in fields(MaxEntConfig)):
        group.add_argument(f"--{name.replace('_', '-')}", type=float, metavar="X", help=descriptions.get(name))


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading demonstrations")
    group.add_argument("--episodes", type=_episodes, metavar="WHICH", help="the first N, a range A:B, or a list A,B,C")
    group.add_argument("--terminated", choices=["true", "false"], help="whether episodes reach a terminal state")
    group.add_argument("--state-after-action", action="store_true", help="a row's state is the one after its action")
    group.add_argument(
        "--rows-per-step", type=_parse_positive, default=1, metavar="K", help="the log's rate over the env's"
    )
    group.add_argument(
        "--columns", nargs="+", type=_columns, metavar="ROLE=A,B", help="as in episode=run obs=x,y action=u"
    )
    group.add_argument("--observation-keys", nargs="+", metavar="KEY", help="which keys to use, in order")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a CSV file's decimal mark, if ambiguous")
    group.add_argument(
        "--repeated-flags", choices=["true", "false"], help="whether a flag can be set inside an episode"
    )
    group.add_argument("--clip-actions", action="store_true", help="even if most actions are outside the env's bounds")


def _parse_positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def _value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, SyntaxError:
        return text


def _parse_assignment(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        return json.loads(text)
    key, value = _split(text)
    return {key: _value(value)}


def _columns(text: str) -> dict[str, Any]:
    role, names = _split(text)
    return {role: [int(name) if name.isdecimal() else name for name in names.split(",")] if names else None}


def _split(text: str) -> list[str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return text.split("=", 1)


def _episodes(text: str) -> Any:
    if ":" in text:
        return slice(*(int(bound) if bound else None for bound in text.split(":")))
    return [int(number) for number in text.split(",") if number] if "," in text else int(text)
