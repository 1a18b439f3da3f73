"""The loader that a trial returns for a dataset of its own."""

import torch


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """Takes the arguments of torch's `DataLoader`, for a dataset with `__len__` and `__getitem__`.

    The harness repeats it, shares it among the ranks, and resumes it. A loop of your own reads all of it.

    Example:
        def build_training_data_loader(self):
            return DataLoader(self.photos, self.context.get_per_slot_batch_size(), shuffle=True)
    """
