"""Each interface's cost, in one process after another. Needs a quiet machine."""

from jobs import run_as_peer
from quality import default_runs
from timings import ENVS, time_interfaces

from sb3_maxent.evaluation.comparison import format_markdown_table


def overheads(bench):
    bench.build_peer()
    key = next(iter(default_runs(bench, ["HalfCheetah-v5"])))
    timings = bench.run_alone(time_interfaces, demos_paths={name: bench.demos_path(name) for name in ENVS})
    timings += bench.run_alone(run_as_peer, script="peer_timings.py", reward_path=bench.reward_path(key))
    rows = [
        [what, f"{first:.4g}", against, f"{second:.4g}", unit, f"{second / first:.2f}x"]
        for what, first, against, second, unit in timings
    ]
    return format_markdown_table(["what", "ours", "against", "that", "unit", "that / ours"], rows)
