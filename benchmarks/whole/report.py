"""Writes the results as tables."""

from benchmarks.report import figure
from benchmarks.whole.jobs import JOBS, Job
from benchmarks.whole.loaders import LOADERS
from benchmarks.whole.results import Outcome, Results, describe, lead, ranked
from datalayer.base.progress import table

# A heading, and what a value is multiplied by to be in its unit.
_COLUMNS = {
    "records_per_s": ("records/s", 1),
    "cpu_s_per_record": ("CPU µs a record", 1e6),
    "server_cpu_s_per_record": ("the server's", 1e6),
    "fetched_share": ("% fetched", 100),
}


def verdicts(results: Results) -> str:
    targets = [["job", "fastest peer", "ratio", "target", ""]]
    for name, outcomes in results.items():
        if found := lead(outcomes):
            (peer, ratio), target = found, JOBS[name].target
            verdict = "met" if ratio >= target else "missed"
            if failed := [n for n, each in outcomes.items() if each.absent and name not in LOADERS[n].cannot]:
                verdict += f", without {', '.join(failed)}"
            targets.append([name, peer, f"{ratio:.2f}", f"{target:g}", verdict])
    return "\n".join(table(targets))


def figures(job: Job, outcomes: dict[str, Outcome]) -> str:
    columns = dict(list(_COLUMNS.items())[: None if job.in_bucket else 2])
    rows = [["", *(heading for heading, _ in columns.values()), "spread", "setting", "shuffle"]]
    for name, outcome in ranked(outcomes).items():
        medians = [figure(outcome.median(measure) * factor) for measure, (_, factor) in columns.items()]
        rates = [run["records_per_s"] for run in outcome.runs]
        spread = f"±{(max(rates) - min(rates)) / 2 / outcome.median():.0%}"
        rows.append([name, *medians, spread, describe(outcome.setting), outcome.shuffle])
    notes = [f"{name}, {failure}" for name, each in outcomes.items() for failure in each.failed_settings]
    notes += [f"No figure for {name}: {each.absent}" for name, each in outcomes.items() if each.absent]
    return "\n".join([f"{job.title}: {job.description}; batches of {job.batch_size:,}", *table(rows), *notes])
