"""Serving a job's training and validation images to Lightning."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.data.gathering import loader, shard
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.samplers import Batches, Sampler


class SplitsModule(LightningDataModule):
    """All of training is one pass over `max_steps` batches, which starts at the step that the trainer has reached."""

    trainer: Any

    def __init__(self, train: ImageSet, val: ImageSet, sampler: Sampler, seed: int, digest: str) -> None:
        super().__init__()
        self.train, self.val, self.sampler, self.seed, self.digest = train, val, sampler, seed, digest

    def first_batch(self, device: torch.device) -> Batch:
        return self.train[next(iter(Batches(self.sampler, self.train, self.seed, 1)))].to(device)

    def train_dataloader(self) -> DataLoader[Batch]:
        each = self.trainer.accumulate_grad_batches
        total, start = self.trainer.max_steps * each, self.trainer.global_step * each
        batches = Batches(self.sampler, self.train, self.seed, total, start, *rank_and_world())
        return loader(self.train, batches, self.trainer.strategy.root_device)

    def val_dataloader(self) -> DataLoader[Batch]:
        batches = shard(self.val, self.trainer.strategy.root_device, *rank_and_world())
        if type(self.trainer.limit_val_batches) is int or self.trainer.limit_val_batches < 1:
            # Lightning takes the first batches, and files often come sorted by class.
            order = np.random.default_rng(0).permutation(len(self.val))
            batches = [order[positions] for positions in batches]
        return loader(self.val, batches, self.trainer.strategy.root_device)

    def state_dict(self) -> dict[str, str]:
        return {"digest": self.digest}

    def load_state_dict(self, state_dict: dict[str, str]) -> None:
        if state_dict["digest"] != self.digest:
            raise InputError("The images or labels have changed since this run began. Start it in a new output_dir.")
