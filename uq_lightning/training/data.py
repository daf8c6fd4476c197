"""A source's images, divided into splits and served to Lightning."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.gathering import loader, shard
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.data.samplers import Batches, Sampler
from uq_lightning.data.splits import SPLITS, Splitting
from uq_lightning.errors import InputError, listing
from uq_lightning.models.base import Model, digest
from uq_lightning.runtime import from_first_process, rank_and_world


@dataclass(frozen=True)
class Splits:
    """The images of each split, their fingerprints, and what a reader should know of how they were chosen."""

    images: dict[str, ImageSet]
    fingerprints: dict[str, np.ndarray]
    notes: list[str]

    @classmethod
    def of(
        cls, catalogue: Catalogue, splitting: Splitting, model: Model[Any], cache: Path | None, workers: int
    ) -> Self:
        everything = replace(ImageSet.of(catalogue, model.preprocessing, model.classes, cache), workers=workers)
        assigned, notes = splitting.assign(catalogue.rows)
        images = {name: everything.subset(assigned == name) for name in SPLITS}
        sizes = "; ".join(f"{name} {len(split):,}" for name, split in images.items())
        notes = [f"Images in each split: {sizes}.", *catalogue.notes, *notes]
        if model.classes and (labels := images["train"].labels) is not None:
            counts = np.bincount(labels, minlength=len(model.classes))
            notes.append(
                f"Training images by class: {listing(map('{}: {:,}'.format, model.classes.names, counts), 12)}."
            )
            absent = np.delete(model.classes.names, labels).tolist()
            notes += [f"The training split has no image of class {listing(absent)}."] * bool(absent)
        fingerprints = read_once(everything)
        return cls(images, {name: fingerprints[assigned == name] for name in SPLITS}, notes)


def read_once(images: ImageSet) -> np.ndarray:
    """The images' fingerprints. The first process reads them, which fills the cache, while the others wait."""
    return from_first_process(images.fingerprints)


class SplitsModule(LightningDataModule):
    """All of training is one pass over `max_steps` batches, which starts at the step that the trainer has reached."""

    trainer: Any

    def __init__(self, splits: Splits, sampler: Sampler, seed: int) -> None:
        super().__init__()
        self.train, self.val, self.sampler, self.seed = splits.images["train"], splits.images["val"], sampler, seed
        self.digest = digest(
            splits.fingerprints["train"], self.train.labels, splits.fingerprints["val"], self.val.labels
        )

    def first_batch(self) -> Batch:
        return self.train[next(iter(Batches(self.sampler, self.train, self.seed, 1)))]

    def train_dataloader(self) -> DataLoader[Batch]:
        each = self.trainer.accumulate_grad_batches
        total, start = self.trainer.max_steps * each, self.trainer.global_step * each
        return loader(self.train, Batches(self.sampler, self.train, self.seed, total, start, *rank_and_world()))

    def val_dataloader(self) -> DataLoader[Batch]:
        return loader(self.val, shard(self.val, self.trainer.strategy.root_device, *rank_and_world()))

    def state_dict(self) -> dict[str, str]:
        return {"digest": self.digest}

    def load_state_dict(self, state_dict: dict[str, str]) -> None:
        if state_dict["digest"] != self.digest:
            raise InputError("The images or labels have changed since this run began. Start it in a new output_dir.")
