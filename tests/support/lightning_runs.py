"""A Lightning model that notes its batches."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.layer, self.seen, self.make_loader = torch.nn.Linear(1, 1), [], make_loader

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.layer(batch.float()[:, None]).sum()

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return batch

    def train_dataloader(self):
        return self.make_loader()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options
    )


def fit(loader, validation=None, model=None, save_in=None, resume=None, **options):
    """The batches that were trained on. It saves after each step, and after each epoch."""
    if save_in:
        options["callbacks"] = [
            ModelCheckpoint(save_in, "{step}", save_top_k=-1, every_n_train_steps=1),
            ModelCheckpoint(save_in, "end-{step}", save_top_k=-1, every_n_epochs=1),
        ]
    model = model or Recorder()
    trainer(**options).fit(model, loader, validation, ckpt_path=resume)
    return model.seen
