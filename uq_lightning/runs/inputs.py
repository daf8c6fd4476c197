"""What the folds and the final model of a run share: the data, read once, and the weights that they start from."""

import copy
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import reseed
from uq_lightning.data.catalogue import Catalogue, read_catalogue
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import Splitting
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.model import Model
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.initial_model import initial_model
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.runs.splits import Surveyed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """A run's data and its initial model.

    Attributes:
        has_checkpoint_splits: Whether the data is the checkpoint's own, in the splits that it had.
        began: On the monotonic clock. `trainer.max_time` counts from it, so that all folds share that time.
    """

    config: RunConfig
    folder: RunFolder
    catalogue: Catalogue
    has_checkpoint_splits: bool
    model: Model
    began: float

    def fresh_model(self) -> Model:
        """A copy of the initial model. A probe's frozen trunk may be a gigabyte, and is shared."""
        trunk = getattr(getattr(self.model.network, "body", None), "trunk", None)
        return copy.deepcopy(self.model, {} if trunk is None or self.config.trains else {id(trunk): trunk})

    @cached_property
    def splitting(self) -> Splitting:
        """The config's, with `stratum=auto` resolved."""
        split, earlier = self.config.split, self.model.provenance
        if split.stratum != "auto":
            return split
        if earlier.splitting and earlier.source in (self.config.data, self.config.source):
            # So that the checkpoint's test patients stay out of training.
            return replace(split, stratum=earlier.splitting.stratum)
        return replace(split, stratum=self.model.task.stratum)

    @cached_property
    def folds(self) -> np.ndarray:
        """The name of each image's fold."""
        return self.splitting.folds_of(self.catalogue.rows)[0]

    @cached_property
    def surveyed(self) -> Surveyed:
        config = self.config
        is_new = not (config.checkpoint_files or self.folder.checkpoint.exists())
        return Surveyed.to_learn_from(
            self.catalogue, self.model, config.cache, config.chosen_workers, config.max_blank, is_new
        )

    @cached_property
    def features(self) -> FeatureStore:
        config = self.config
        network: Any = self.model.network.to(config.device)
        folder = config.cache or self.folder.checkpoint.parent
        return FeatureStore(network, folder, getattr(config.sampler, "batch_size", 32))

    def checkpoint_training_images(self) -> ImageSet | None:
        """The images that the checkpoint's weights learnt from, if they are at hand."""
        origin, config = self.model.provenance, self.config
        if origin.source is None or not len(origin.trained):
            return None
        try:
            catalogue = read_catalogue(self.model.task, origin.source.as_trained())
            own = Surveyed.of(catalogue, self.model, config.cache, config.chosen_workers)
        except InputError:
            return None
        found = np.isin(own.fingerprints, origin.trained)
        return own.images.subset(found) if np.isin(origin.trained, own.fingerprints).mean() > 0.5 else None


def read_inputs(config: RunConfig, folder: RunFolder, began: float) -> Inputs:
    """List the images and their labels, and build or load the model. No image is read yet.

    `trainer.max_time` counts from `began`, by `time.monotonic`.
    """
    log.info(config.hardware_note)
    catalogue, has_checkpoint_splits = _catalogue(config)
    reseed(config.device, config.seed)
    return Inputs(config, folder, catalogue, has_checkpoint_splits, initial_model(config, catalogue), began)


def _catalogue(config: RunConfig) -> tuple[Catalogue, bool]:
    earlier, task = config.checkpoint_model and config.checkpoint_model.provenance, config.resolved_task
    if not config.source:
        if not earlier:
            raise InputError("Name a trained model with checkpoint=RUN/model.pt, or the images with data=folder.")
        return earlier.catalogue(task), True
    catalogue = read_catalogue(task, config.source)
    if earlier and config.keeps_splits and (own := earlier.found_again(catalogue)):
        return own, True
    return catalogue, False
