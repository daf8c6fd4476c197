"""What `prepare` hands to `fit` and `test`: one model, its splits and its Trainer."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uq_lightning.core.errors import listing
from uq_lightning.core.runtime import rank_and_world
from uq_lightning.core.settings import describe, is_storable
from uq_lightning.core.staging import Staging
from uq_lightning.data.splits import Splitting
from uq_lightning.models.abilities import picture_folders
from uq_lightning.models.feature_store import FeatureStore, cache_patches
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import Provenance, are_seen, digest_of_test, unseen_mask
from uq_lightning.models.refit import Refit
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.config import RunConfig
from uq_lightning.runs.initial_model import Method, with_predictor
from uq_lightning.runs.inputs import Inputs
from uq_lightning.runs.probing import is_plain_probe
from uq_lightning.runs.run_folder import RunFolder
from uq_lightning.runs.splits import Splits, Surveyed
from uq_lightning.training.data import SplitsModule
from uq_lightning.training.module import TrainingModule
from uq_lightning.training.train import run_callbacks
from uq_lightning.training.trainer import Trainer, make_trainer, most_seconds


@dataclass(frozen=True)
class PreparedRun:
    """One model of a run: the only one, a fold's, or the final one after the folds.

    Attributes:
        method: What `model=` names.
        module: What takes gradient steps, if anything does: the method itself, or a probe's finetuning.
        features: The store of a probe's features.
        chosen_steps: The post-hoc steps that the settings ask for. `steps` are those that the data allows.
    """

    config: RunConfig
    inputs: Inputs
    folder: RunFolder
    method: Method
    module: TrainingModule | None
    features: FeatureStore | None
    chosen_steps: tuple[Step, ...]

    @property
    def model(self) -> Model:
        """The model whose weights are trained or fitted, in place."""
        return (self.module or self.method).model

    def with_predictor(self) -> Model:
        return with_predictor(self.config, self.model)

    @property
    def is_refit(self) -> bool:
        return isinstance(self.method, Refit)

    @cached_property
    def cached_features(self) -> FeatureStore | None:
        """A probe's features, if they give its predictions without the network being run again."""
        is_plain = is_plain_probe(self.with_predictor()) and self.config.inference == Inference()
        return self.features if is_plain and not self.module else None

    @property
    def leaves_one_out(self) -> bool:
        """Whether the steps are fitted on leave-one-patient-out predictions, in place of held-out splits."""
        allowed = all(getattr(step, "leaves_out", not step.fitted_corruptions) for step in self.chosen_steps)
        return bool(self.config.split.folds and self.cached_features and allowed)

    @property
    def steps(self) -> tuple[Step, ...]:
        has_labels = self.inputs.surveyed.images.labels is not None
        return tuple(step for step in self.chosen_steps if has_labels or not step.needs_labels)

    @property
    def splitting(self) -> Splitting:
        return replace(self.inputs.splitting, fold=self.config.split.fold)

    @cached_property
    def splits(self) -> Splits:
        """The images of each split. The first use reads every image."""
        catalogue, model = self.inputs.catalogue, self.model
        assigned, notes = self.splitting.assign(catalogue.rows, hold_out=not self.leaves_one_out)
        if self.leaves_one_out:
            notes.append(
                "Calibration and thresholds were fitted on the training patients, each predicted by a head that was "
                "fitted without them. What a rule promises is then a close estimate, and no guarantee."
            )
        disjoint = {} if self.config.keep_seen else self._disjoint_splits(assigned)
        splits = Splits.of(
            self.inputs.surveyed, catalogue, assigned, notes, model.classes, model.provenance.trained, disjoint
        )
        if self.config.split.folds and self.features and not self.leaves_one_out and self.chosen_steps:
            splits.notes.append(
                "With draws, a calibration under shift, familiarity=flow, an inference setting or trained blocks, a "
                "probe's rules rest on the calibration split alone, and not on all training patients. split.val makes "
                "it larger."
            )
        if dropped := [type(step).__name__ for step in self.chosen_steps if step not in self.steps]:
            splits.notes.append(f"The images have no labels, so the model goes without {listing(dropped)}.")
        return splits

    def _keeps_splits(self, assigned: np.ndarray) -> bool:
        """Whether the validation split is a checkpoint's own, which only selected its weights."""
        surveyed, earlier = self.inputs.surveyed, self.inputs.model.provenance
        has_its_test = digest_of_test(surveyed.images.ids, assigned) == earlier.test_digest
        return has_its_test and bool(are_seen(surveyed.fingerprints[assigned == "val"], earlier.trained).all())

    def _disjoint_splits(self, assigned: np.ndarray) -> dict[str, tuple[str, ...]]:
        """The splits that must avoid the images that a checkpoint learnt from, and the splits that each must avoid."""
        disjoint: dict[str, tuple[str, ...]] = {}
        if self.is_refit and not self._keeps_splits(assigned):
            disjoint["val"] = ()
        if self.chosen_steps:
            disjoint["calibration"] = ("train", "val")
        if not self.config.split.folds or self.config.split.fold is not None:  # the final model of folds is not tested
            disjoint["test"] = ("train", "val", "calibration")
        return disjoint

    @cached_property
    def held_out(self) -> dict[str, Surveyed]:
        """The splits that the steps are fitted on. Copies of training images are left out of `val` for that."""
        splits, val = self.splits, self.splits["val"]
        if self.chosen_steps and not (self.is_refit or self.config.keep_seen):
            known, earlier = splits["train"].fingerprints, self.inputs.model.provenance
            if splits.test_digest != earlier.test_digest:
                known = np.r_[known, earlier.trained]
            kept, warning = unseen_mask(val.fingerprints, val.images.groups, known, blank=val.blank, split="validation")
            val = val.subset(kept)
            splits.warnings.extend([f"For calibration: {warning}"] if warning else [])
        return {"val": val, "calibration": splits["calibration"]}

    def provenance(self) -> Provenance:
        """The model's provenance, with this run's data added."""
        config, earlier, splits = self.config, self.model.provenance, self.splits
        learnt = np.r_[splits["train"].fingerprints, splits["val"].fingerprints]
        trained = earlier.trained if self.is_refit else np.unique(np.r_[earlier.trained, learnt])
        if config.data:
            splitting = earlier.splitting if self.inputs.has_checkpoint_splits else self.splitting
            earlier = replace(earlier, source=config.storable_source, splitting=splitting, site="")
        return replace(
            earlier,
            test_digest=self.splits.test_digest,
            evaluations={name: describe(each) for name, each in config.chosen_evaluations.items() if is_storable(each)},
            trained=trained,
            batch_size=getattr(config.sampler, "batch_size", 0) if config.trains else earlier.batch_size,
            count=max(earlier.count, len(trained)),
            seen=np.unique(np.r_[trained, learnt, splits["calibration"].fingerprints]),  # every step is fitted afresh
        )

    @cached_property
    def trainer(self) -> Trainer:
        config = self.config
        deadline = self.inputs.began + most_seconds(config.trainer)
        own = run_callbacks(config.monitor, self.folder.path, self.folder.checkpoint, deadline)
        callbacks = [*config.chosen_callbacks, *own]
        return make_trainer(config.trainer, self.model, config.device, callbacks, config.logger, self.folder.path)

    def cache_patches(self, model: Model, inference: Inference) -> None:
        folder = self.config.cache or self.inputs.folder.checkpoint.parent
        cache_patches(model, folder, self.inputs.surveyed.fingerprints, inference)

    @cached_property
    def staging(self) -> Staging:
        """The staging folder for the test images' masks, which the folds share."""
        images = self.inputs.surveyed.images if self.config.split.folds else self.splits.images["test"]
        return Staging(self.inputs.folder.path / ".pictures", images.ids, picture_folders(self.model.task, self.steps))

    def data_module(self) -> SplitsModule:
        images = self.splits.images
        return SplitsModule(images["train"], images["val"], self.config.sampler, self.config.seed, self.splits.digest)

    def claim_folder(self) -> AbstractContextManager[str]:
        """Hold the folder against other jobs. Gives the run's id."""
        config, (rank, processes) = self.config, rank_and_world()
        circumstances = {"device": config.device.type, "processes": processes, "precision": config.precision}
        circumstances["data"] = self.splits.digest  # by which `uq-compare` knows runs that learnt from other labels
        return self.folder.claimed(circumstances, self.steps, self.staging.names) if rank == 0 else nullcontext("")
