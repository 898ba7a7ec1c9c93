"""Plot new agents' scores as they train."""

import numpy as np
from matplotlib.figure import Figure
from tasks import TASKS

MAX_COLUMNS = 4


def plot_curves(runs, path):
    """:param runs: for each task and legend label, the results of `train_and_measure`; a failed one is None"""
    column_count = min(MAX_COLUMNS, len(runs))
    row_count = -(-len(runs) // column_count)
    figure = Figure(figsize=(max(8, 2.9 * column_count), 0.6 + 2 * row_count), layout="constrained")
    for number, (name, groups) in enumerate(runs.items(), 1):
        axes = figure.add_subplot(row_count, column_count, number, title=name)
        for color_index, (label, results) in enumerate(groups.items()):
            axes.plot([], [], f"C{color_index}", label=label)
            for steps, returns in (np.transpose(result["curve"]) for result in results if result):
                axes.plot(steps / 1000, TASKS[name].score(returns), f"C{color_index}", lw=1)
    figure.supxlabel("env steps of the new agent (thousands)")
    figure.supylabel("score")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
