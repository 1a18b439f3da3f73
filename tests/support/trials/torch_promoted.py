"""A PyTorch trial for a search. Rank 1 of the first trial finds its hyperparameters invalid as it trains."""

import sys

from notes import note
from torch_ranks import Trial

import harness


class PromotedTrial(Trial):
    def train_batch(self, batch, epoch_idx, batch_idx):
        trial = self.context.get_trial_id()
        if self.rank == 1:
            note(self.context, "batches", [trial, batch_idx, "fork_server" in sys.argv[0]])
            if (trial, batch_idx) == (1, 1):
                raise harness.InvalidHP("too deep")
        return super().train_batch(batch, epoch_idx, batch_idx)
