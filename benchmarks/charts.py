"""The benchmarks' charts. They need matplotlib, from the `plots` extra."""

import argparse
import importlib.util
from pathlib import Path

COLOURS = ["#9aa0a6", "#e69f00", "#009e73", "#0b62d6"]


def chart_file(text):
    """The type of a `--chart` flag. A chart is drawn after minutes of timing, so what would stop it is found first."""
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs matplotlib, from the `plots` extra")
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {Path(text).parent}")
    return text


def _figure(columns, size):
    from matplotlib.figure import Figure

    figure = Figure(size, dpi=130, layout="constrained")
    panels = figure.subplots(1, columns, squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
        panel.set_axisbelow(True)
    return figure, panels


def draw_speeds(speeds, title, path):
    """`speeds` has, for each peer, our speed over its by file. A file may be missing."""
    figure, (panel,) = _figure(1, (9, 3.6))
    names, width = list(next(iter(speeds.values()))), 0.8 / len(speeds)
    for number, ((peer, ratios), colour) in enumerate(zip(speeds.items(), (COLOURS[3], COLOURS[1]), strict=False)):
        places = [names.index(name) - 0.4 + (number + 0.5) * width for name in ratios]
        bars = panel.bar(places, list(ratios.values()), width, color=colour, label=f"Against {peer}")
        panel.bar_label(bars, fmt="%.1f", fontsize=7)
    panel.axhline(1, color="black", linewidth=0.8)
    panel.set_xticks(range(len(names)), names, rotation=25, ha="right", fontsize=8)
    panel.set(title=title, ylabel="Tunewright's speed, peer = 1")
    panel.legend(frameon=False)
    figure.savefig(path)


def draw_search(curves, counts, path):
    """`curves` has, for each workload and strategy, the latency over the best known, by seed and count of trials."""
    figure, panels = _figure(len(curves), (max(8, 2.7 * len(curves) + 0.5), 3.3))
    for panel, (name, strategies) in zip(panels, curves.items(), strict=True):
        for (strategy, runs), colour in zip(strategies.items(), COLOURS, strict=True):
            panel.plot(counts, runs.mean(axis=0), marker=".", color=colour, label=strategy)
        panel.set(title=name, xlabel="Trials", ylim=(1, None))
    panels[0].set_ylabel("Best latency over the best known")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)
