"""A Trainer's validation and test loaders, and the keys of their figures."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader

from uq_lightning.data.batches import Numbering, Unpack, as_batch
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.tasks import Task


class Loader:
    """One loader, during one validation or test.

    Attributes:
        source: Its images, where they can be read again and its batches say which they hold.
    """

    def __init__(self, trainer: Trainer, number: int) -> None:
        loaders = CombinedLoader(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders).flattened
        dataset = getattr(loaders[number], "dataset", None)
        self.source = dataset if isinstance(dataset, ImageSet) else None
        self.prefix = "test/" if trainer.testing else "val/"
        self.suffix = f"/dataloader_idx_{number}" if len(loaders) > 1 else ""  # as Lightning's own keys have
        self._numbering = Numbering(loaders[number])

    def read(self, batch: Any, task: Task, unpack: Unpack | None = None) -> Batch:
        """Call it once for each of the loader's batches, in turn."""
        return batch if self.source is not None else self._numbering.numbered(as_batch(batch, task, unpack))

    def log(self, module: LightningModule, figures: Mapping[str, float | None]) -> None:
        """Every process has the same figures. Those that are undefined are left out."""
        dtype = torch.float32 if module.device.type == "mps" else torch.float64  # which has no double precision
        for key, value in figures.items():
            if value is not None:
                figure = torch.tensor(value, dtype=dtype, device=module.device)
                # The largest of equal values is exact, where their mean might be rounded.
                module.log(
                    self.prefix + key + self.suffix, figure, reduce_fx="max", sync_dist=True, add_dataloader_idx=False
                )
