"""Adapting a model to another site's graded patients: its head, its calibration, its rules and what it knows."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.record import Record
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.splits import cross_fitting_folds
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_correction import CorrectsProbe, correct_grading_head, correct_head
from uq_lightning.models.head_fitting import LeftOut
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.heads import CutPoints
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.posthoc.screening import ScreeningRule, screening_rules
from uq_lightning.posthoc.step import Step
from uq_lightning.runs.adapt_patch_head import copy_sharing_trunk, with_adapted_head
from uq_lightning.runs.calibration import features_and_exposure
from uq_lightning.runs.inherited_steps import group_of
from uq_lightning.runs.probing import head_of_probe, record_from_features, record_of, standardised
from uq_lightning.runs.splits import HELD_OUT, Surveyed

FEWEST_PATIENTS = 30
FEWEST_SCREENED = 60  # with fewer, the specificity that a new threshold gives varies by some 20 points
FEWEST_OF_A_KIND = 15  # of the healthy for a sensitivity, or of the diseased for a specificity


@dataclass(frozen=True)
class Adaptation:
    """Fits copies of a model on some of the local patients, or on all.

    Attributes:
        raw: The record of the `local` images before any post-hoc step, by weights that have not learnt from them.
        store: The store of a probe's features.
    """

    model: Model
    local: Surveyed
    raw: Record
    store: FeatureStore | None

    @classmethod
    def of(cls, model: Model, local: Surveyed, raw: Record, store: FeatureStore | None) -> Self:
        """Start an adaptation. A mask's head and pixel temperature are fitted here, once, since each is slow."""
        is_probe = isinstance(model.network, PatchProbe)
        if is_probe and (adapted := with_adapted_head(model, local.images, raw, local.blank)):
            model, raw = adapted
        elif any(step.changes_summary for step in model.posthoc):
            model = copy.copy(model)
            model.posthoc = copy.deepcopy(model.posthoc)
            model.fit_summary_steps(dict.fromkeys(HELD_OUT, local.images))
            raw = model.predict_raw(local.images)
        return cls(model, local, raw.updated(site_coordinates=None), store)  # the old sites are replaced

    def cross_fitted(self) -> Record:
        """The cross-fitted record: each tenth of the patients is decided by an adaptation to the others."""
        images, parts = self.local.images, []
        rule = self._class_rule
        folds = cross_fitting_folds(images.groups, rule.truth(images) if rule else images.labels)
        for fold in folds:
            model, _ = self.fitted_on(~fold)
            parts.append(model.apply_steps(self._predicted(model, fold)))
        return Record.of_folds(parts, folds)

    def fitted_on(self, rows: np.ndarray) -> tuple[Model, Record]:
        """A model adapted to these rows, and its calibrated record of them."""
        rows = np.flatnonzero(rows & ~self.local.blank)
        model, shown, record = self._copy(), self.local.subset(rows), self.raw.select(rows)
        if self.corrects_head and (left_out := self._correct(model, shown, self._trunk_features[rows])):
            kept = {"distance": record.values["distance"][left_out.rows]} if model.familiarity else {}
            rows, shown = rows[left_out.rows], shown.subset(left_out.rows)
            record = record_of(model, shown, left_out.logits, kept)
        if (check := model.familiarity) and check.leaves_out:
            record = record.updated(**check.fit_training_images(self._features[rows], shown.images, shown.exposure))
        elif check:  # it could not be fitted on the very patients who set its threshold, so only its sites are new
            sites = check.fit_sites(self._features[rows], shown.images.groups, shown.images.labels).sites
            record = record.updated(site_coordinates=sites and sites.coordinates(self._features[rows]).numpy())
        kept_steps = [step for step in model.posthoc if not _can_fit(step, shown.images)]
        model.fit_steps(dict.fromkeys(HELD_OUT, record), dict.fromkeys(HELD_OUT, shown.images), but_for=kept_steps)
        return model, replace(model.apply_steps(record), warnings=())

    @property
    def corrects_head(self) -> bool:
        """Whether a probe's head is corrected. Not under a shift calibration, which needs images new to the head."""
        return self.store is not None and not any(step.fitted_corruptions for step in self.model.posthoc)

    def _correct(self, model: Model, shown: Surveyed, features: Tensor) -> LeftOut | None:
        """Correct the head in place. None if the labels cannot, since a class that they lack would be lost."""
        head, images, rule = head_of_probe(model), shown.images, self._class_rule
        network = cast(Network, model.network)
        is_ordinal = isinstance(head.link, CutPoints)
        if images.labels is None:
            if not (rule and is_ordinal and list(rule.diseased) == sorted(rule.diseased)):
                return None
            truth = cast(np.ndarray, rule.truth(images))
            return correct_grading_head(head, features, truth, images.groups, network, rule.diseased.index(True))
        task = model.task
        if not (isinstance(task, CorrectsProbe) and (is_ordinal or task.shows_every_output(images.labels))):
            return None
        return correct_head(task, head, features, images.labels, images.groups, network)

    def _copy(self) -> Model:
        """A copy of the model with its own steps and its own probe head. The rest of the network is shared."""
        model = copy_sharing_trunk(self.model) if self.corrects_head else copy.copy(self.model)
        model.posthoc = copy.deepcopy(self.model.posthoc)
        for rule in screening_rules(model.posthoc):
            rule.interpolates, rule.threshold = True, None
        return model

    def _predicted(self, model: Model, rows: np.ndarray) -> Record:
        if self.corrects_head:
            return record_from_features(model, self._trunk_features[rows], self.local.subset(rows))
        check, exposure = model.familiarity, torch.from_numpy(self.local.exposure[rows])
        measured = check.measure(self._features[rows], exposure) if check else {}
        return self.raw.select(rows).updated(**{name: each.numpy() for name, each in measured.items()})

    @cached_property
    def _trunk_features(self) -> Tensor:
        assert self.store
        return self.store.of(self.local.images, self.local.fingerprints)

    @cached_property
    def _features(self) -> Tensor:
        """The local images' features, as the familiarity check reads them."""
        if self.store:
            return standardised(self.model, self._trunk_features.clone())
        return features_and_exposure(self.model, self.local.images)[0]

    @property
    def _class_rule(self) -> ScreeningRule | None:
        return next((step for step in self.model.posthoc if isinstance(step, ScreeningRule)), None)


def require_enough_patients(model: Model, local: Surveyed) -> None:
    """Refuse labels on which a rule cannot be fitted again, and say how many more patients a useful one takes."""
    images = local.images.subset(~local.blank)
    count, rules = len(np.unique(images.groups)), screening_rules(model.posthoc)
    truths = _disease_labels(model, images)
    if images.labels is None:
        lost = [step for step in model.posthoc if not (_can_fit(step, images) or step.calibrates)]
        if not truths and (lost or any(step.needs_labels for step in model.posthoc)):
            raise InputError("These images have no labels. Use data=table or data=folder.")
        if lost:
            groups = dict.fromkeys(map(group_of, lost))
            raise InputError(
                f"Labels of yes and no cannot set the model's {listing(groups)} again. Give its own classes, or first "
                f"`uq-train model=refit checkpoint=RUN {' '.join(f'{group}=none' for group in groups)}`."
            )
    least = FEWEST_SCREENED if rules else FEWEST_PATIENTS
    needs = [(least - count, f"{least} patients, and there are {count}")]
    for name, (known, ill) in truths.items():
        point, of_whom = rules[0].operating_point(), images.groups[known]
        with_it = len(np.unique(of_whom[ill[known]]))
        for kind, found in {"with": with_it, "without": len(np.unique(of_whom)) - with_it}.items():
            is_aimed_at = (kind == "with") == (point.figure == "sensitivity")
            wanted = point.advised if is_aimed_at else FEWEST_OF_A_KIND
            more = math.ceil((wanted - found) * count / max(found, 1))
            needs.append((more, f"{wanted} patients {kind} {name}, and there are {found}"))
    more, need = max(needs)
    if more > 0:
        raise InputError(
            f"Too few patients are graded for a useful rule, so no model was written. It takes {need}. "
            f"Grade about {more:,} more such patients. 150 in all give a better rule than 80."
        )


def _disease_labels(model: Model, images: ImageSet) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each disease that is screened for: which images are labelled for it, and which show it."""
    truths = {}
    for step in model.posthoc:
        if isinstance(step, ScreeningRule) and (ill := step.truth(images)) is not None:
            truths["the disease"] = np.ones(len(images), bool), ill
        elif screening_rules([step]) and images.labels is not None:
            findings = zip(getattr(step, "copies", ()), images.labels.T, strict=True)
            truths |= {name: (own >= 0, own == 1) for name, own in findings}
    return truths


def _can_fit(step: Step, images: ImageSet) -> bool:
    """Whether these images' labels can fit the step. Labels of yes and no fit only a screening rule."""
    return images.labels is not None or not step.needs_labels or isinstance(step, ScreeningRule)
