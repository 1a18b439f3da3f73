"""Draws the rates of the five whole jobs."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import figure
from benchmarks.whole.jobs import JOBS
from benchmarks.whole.loaders import LOADERS, OURS
from benchmarks.whole.results import Results


def draw(results: Results, path: Path) -> None:
    names = [name for name, entry in LOADERS.items() if entry.is_peer or entry is OURS]
    names = [name for name in names if any(name in outcomes for outcomes in results.values())]
    chart = Figure((max(6, 1.2 + 2.2 * len(results)), 3.4), dpi=100, layout="constrained")
    chart.suptitle("From stored data to shuffled tensors, in 1,000 records a second")
    panels = chart.subplots(1, len(results), sharey=True, squeeze=False)[0]
    colours = ["#1f6feb" if name == OURS.name else "#9aa4af" for name in names]
    for (job, outcomes), panel in zip(results.items(), panels, strict=True):
        rates = [outcomes[n].median() / 1000 if n in outcomes and outcomes[n].runs else 0 for n in names]
        bars = panel.barh(names, rates, color=colours)
        panel.bar_label(bars, [figure(rate) if rate else "n/a" for rate in rates], padding=3)
        panel.set(title=JOBS[job].title, xticks=[], xlim=(0, 1.3 * max(rates, default=0) or 1))
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    chart.savefig(path)
