"""What the folds and the final model of a run have in common."""

import copy
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.hardware import choose_workers
from uq_lightning.core.runtime import reseed
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.folds import Stratum
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import Splitting
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.model import Model
from uq_lightning.runs.job import Job
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.runs.splits import Surveyed
from uq_lightning.runs.starting import is_given


class Workbench:
    """What all the models of a run share: the data, read once, the weights that they start from, and any features."""

    def __init__(self, job: Job, folder: RunFolder) -> None:
        if not (job.data or job.start.files):
            raise InputError("Name a trained model with checkpoint=RUN/model.pt, or the images with data=folder.")
        self.job, self.folder, self.began = job, folder, time.monotonic()
        self.catalogue, self.keeps_splits = self._catalogue()
        reseed(job.device, job.seed)
        self.initial = job.start.model(job.model, self.catalogue)

    def _catalogue(self) -> tuple[Catalogue, bool]:
        """The data, and whether it is the checkpoint's own in the splits that it had."""
        job = self.job
        sets_splits = is_given(job.given, "split")
        if not job.source:
            if sets_splits:
                raise InputError(
                    "The checkpoint's own images keep the splits that they had, so split.* would do nothing. To divide "
                    "images afresh, name them with data=."
                )
            return job.start.earlier.provenance.catalogue(job.start.task), True
        catalogue = job.start.task.read(job.source)
        is_refit = job.start.files and not (sets_splits or job.split.folds or job.trains)
        if is_refit and (own := job.start.earlier.provenance.found_again(catalogue)):
            return own, True
        return catalogue, False

    @cached_property
    def splitting(self) -> Splitting:
        """The job's, with `stratum=auto` settled."""
        split = self.job.split
        return replace(split, stratum=self._stratum()) if split.stratum == "auto" else split

    def _stratum(self) -> Stratum:
        earlier = self.initial.provenance
        if earlier.splitting and earlier.source in (self.job.data, self.job.source):
            return earlier.splitting.stratum  # so that the checkpoint's test patients stay out of training
        return self.initial.task.stratum

    def fresh_model(self) -> Model:
        """A probe's frozen trunk may be a gigabyte, and is shared."""
        trunk = getattr(getattr(self.initial.network, "body", None), "trunk", None)
        return copy.deepcopy(self.initial, {} if trunk is None or self.job.trains else {id(trunk): trunk})

    @cached_property
    def surveyed(self) -> Surveyed:
        job = self.job
        is_new = not (job.start.files or self.folder.checkpoint.exists())
        workers = choose_workers(job.workers, job.device)
        return Surveyed.to_learn_from(self.catalogue, self.initial, job.cache, workers, job.max_blank, is_new)

    def training_images(self) -> ImageSet | None:
        """The images that the checkpoint's weights learnt from, if they are at hand."""
        origin, job = self.initial.provenance, self.job
        if origin.source is None or not len(origin.trained):
            return None
        try:
            own = Surveyed.of(
                self.initial.task.read(origin.source), self.initial, job.cache, choose_workers(job.workers, job.device)
            )
        except InputError:
            return None
        found = np.isin(own.fingerprints, origin.trained)
        return own.images.subset(found) if np.isin(origin.trained, own.fingerprints).mean() > 0.5 else None

    @cached_property
    def features(self) -> FeatureStore:
        network: Any = self.initial.network.to(self.job.device)
        return FeatureStore(
            network, self.job.cache or self.folder.checkpoint.parent, getattr(self.job.sampler, "batch_size", 32)
        )
