"""Draws the warm read rates of datalayer and its peers."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.loaders import LOADERS, OURS
from benchmarks.report import figure
from benchmarks.results import Results


def draw(results: Results, path: Path) -> None:
    workloads = list(results.values["warm"])
    names = [name for name, entry in LOADERS.items() if entry.is_peer or entry is OURS]
    chart = Figure((1.2 + 2.2 * len(workloads), 3), dpi=100, layout="constrained")
    chart.suptitle("Shuffled reads from a warm page cache, in 1,000 records a second")
    panels = chart.subplots(1, len(workloads), sharey=True, squeeze=False)[0]
    for workload, panel in zip(workloads, panels, strict=True):
        medians = results.medians("warm", workload)
        rates = {name: medians[name] / 1000 for name in reversed(names) if name in medians}
        colours = ["#1f6feb" if name == OURS.name else "#9aa4af" for name in rates]
        bars = panel.barh(list(rates), list(rates.values()), color=colours)
        panel.bar_label(bars, list(map(figure, rates.values())), padding=3)
        panel.set(title=workload, xticks=[], xlim=(0, 1.3 * max(rates.values())))
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path)
