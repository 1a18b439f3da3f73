"""Compares a Keras trial on one slot with `model.fit` on arrays in memory."""

from benchmarks.options import Options
from benchmarks.targets.source import Source
from benchmarks.targets.workloads import WORKLOADS
from benchmarks.training.rates import compare_rates
from datalayer.base.progress import table

_EPOCHS = 2


def compare(options: Options) -> str:
    workload, folder = WORKLOADS["small"].scaled(options.scale), options.folder
    Source(workload, folder).generate()
    steps = _EPOCHS * (workload.count // workload.batch_size)
    config = {
        "entrypoint": "trial:Trial",
        "hyperparameters": {"global_batch_size": workload.batch_size, "steps": steps},
        "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": steps}},
    }
    script = ["benchmarks.training.trial", folder, workload.batch_size, steps]
    figures = compare_rates(folder, config, script, options.runs or 3)
    return "\n".join(
        table([["", "harness run", "model.fit", "ratio", "target"], ["steps a second", *figures]])
    )
