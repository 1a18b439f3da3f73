"""Compares a PyTorch trial with the same loop by hand: alone, and under DistributedDataParallel on two slots.

The perceptron's step takes about 2 ms, so any cost a batch shows. The other model has many layers.
"""

from benchmarks.options import Options
from benchmarks.training.rates import compare_rates
from datalayer.base.progress import table

_SLOT_BATCH_SIZE = 64
_STEPS = {"perceptron": 1200, "convolutional": 200}


def compare(options: Options) -> str:
    rows = [["steps a second", "slots", "harness run", "by hand", "ratio", "target"]]
    for model, full_steps in _STEPS.items():
        steps = max(3, int(full_steps * options.scale))
        for slots in (1, 2):
            hparams = {"global_batch_size": slots * _SLOT_BATCH_SIZE, "model": model, "steps": steps}
            config = {
                "entrypoint": "pytorch_trial:Trial",
                "hyperparameters": hparams,
                "resources": {"slots_per_trial": slots},
                "searcher": {"name": "single", "metric": "val_loss", "max_length": {"batches": steps}},
            }
            script = ["benchmarks.training.pytorch_loop", model, _SLOT_BATCH_SIZE, steps, slots]
            figures = compare_rates(options.folder, config, script, options.runs or 3, together=True)
            rows.append([model, str(slots), *figures])
    return "\n".join(table(rows))
