"""Lightning on two processes. The loaders are made before there is a process group."""

import sys

from tests.support.lightning_runs import Recorder, fit
from tests.support.torch_runs import BATCH, numbers, report


class Reporter(Recorder):
    def on_train_end(self):
        report(*self.report_as, self.global_rank, self.seen)


def train(name, **options):
    loader = numbers(folder).stream(shuffle=True, rank="auto")
    loader = loader.to_torch_loader(BATCH, num_workers=1, multiprocessing_context="fork")
    model = Reporter()
    model.report_as = (folder, name)
    fit(loader, model=model, devices=2, strategy=strategy, max_epochs=3, **options)


if __name__ == "__main__":
    folder, strategy = sys.argv[1:]
    if strategy == "ddp":
        train("first", save_in=folder)
    train(strategy, resume=f"{folder}/step=10.ckpt")
