"""A model that gives the probability of each of several findings."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import log_expit
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.gathering import Values
from uq_lightning.data.image_set import ImageSet
from uq_lightning.detections import Detections
from uq_lightning.models.classifier import Classifier
from uq_lightning.models.supervised import Supervised
from uq_lightning.posthoc.each_finding import PRESENCE, EachFinding
from uq_lightning.posthoc.step import Step
from uq_lightning.predictors.base import Predictor
from uq_lightning.tasks import Multilabel

_SPREADS = ("iqr", "mutual_information")


class MultilabelClassifier(Supervised[Detections]):
    """`predict` gives the whole record. Calling the model gives each finding's calibrated log-odds `[B, K]`."""

    kind = "multilabel"
    task: Multilabel

    def adapted(self, steps: Iterable[Step[Any]]) -> tuple[Step[Any], ...]:
        return tuple(EachFinding(step) if step.for_each_finding else step for step in steps)

    def of_finding(self, name: str) -> Classifier:
        """A stand-in without a network, which has this finding's own steps, for Evaluations of its record."""
        model = Classifier.around(nn.Identity(), PRESENCE)
        model.posthoc = tuple(step.copies[name] for step in self.posthoc if isinstance(step, EachFinding))
        return model

    def _with_size(self, size: int) -> "MultilabelClassifier":
        other = copy.copy(self)
        other.task = replace(self.task, names=self.task.names or tuple(map(str, range(size))))
        if other.task.size != size:
            raise InputError(f"The network gives {size} findings, and {other.task.size} are named.")
        return other

    def before_learning(self, splits: Mapping[str, ImageSet]) -> None:
        names = np.array(self.task.names)
        for split, images in splits.items():
            if split != "test" and images.labels is not None and len(images):
                if len(unknown := names[(images.labels < 0).all(0)]):
                    raise InputError(f"Every label of {listing(unknown)} is masked in the {split} split.")
                is_constant = ~((images.labels == 0).any(0) & (images.labels == 1).any(0))
                if split == "train" and is_constant.any():
                    raise InputError(
                        f"The training split needs images with and without {listing(names[is_constant])}. Leave it out "
                        "of data.label_column or task.names, or see task.empty."
                    )

    def reduced(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        def entropy(log_odds: Tensor) -> Tensor:
            return torch.special.entr(log_odds.sigmoid()) + torch.special.entr((-log_odds).sigmoid())

        draws = draws.cpu().double()
        pooled = predictor.pool(draws)
        # Of the less likely answer, whose probability does not round to 1.
        doubts = torch.where(pooled[:, None] > 0, -draws, draws).sigmoid()
        values = {
            "log_odds": pooled.float(),
            "draws": torch.full((len(draws),), draws.shape[1]),
            "iqr": doubts.quantile(0.75, dim=1) - doubts.quantile(0.25, dim=1),
            "mutual_information": (entropy(self.task.mean(draws)) - entropy(draws).mean(1)).clamp(min=0),
        }
        return values | predictor.scores(draws)

    def record(self, values: Values, images: ImageSet) -> Detections:
        return Detections(
            **images.known,
            names=self.task.names,
            log_odds=values["log_odds"],
            one_pass=values["one_pass"],
            spreads={name: values[name] for name in _SPREADS},
            scores={name: each for name, each in values.items() if each.ndim == 1 and name != "index"},
            ranked_by=self.predictor.uncertainty,
        )

    def figures(self, record: Detections) -> dict[str, float]:
        labels = record.known_labels
        signed = np.where(labels == 1, record.log_odds, -record.log_odds)[labels >= 0].astype(np.float64)
        return {"nll": float(-log_expit(signed).mean())} if len(signed) else {}

    def table(self, record: Detections) -> pd.DataFrame:
        names, columns = np.array(record.names, object), dict[str, Any](id=record.ids)
        columns["uncertainty"] = record.uncertainty
        columns |= record.referral_columns
        if record.sets is not None:
            columns |= {"set": [" | ".join(names[row]) for row in record.sets], "set_size": record.sets.sum(1)}
        probs = record.probs
        for number, name in enumerate(names):
            if record.labels is not None:
                labels = pd.Series(record.labels[:, number], dtype="Int64")
                columns[f"label_{name}"] = labels.mask(labels < 0)
            columns[f"p_{name}"] = probs[:, number]
            if record.screening is not None:
                columns[f"positive_{name}"] = record.screening[name]["positive"].astype("Int64")
            if record.doubted is not None:
                columns[f"refer_{name}"] = pd.Series(record.doubted[:, number]).astype("Int64")
        return pd.DataFrame(columns)

    def scores(self, record: Detections) -> dict[str, np.ndarray]:
        each = {f"uncertainty_{name}": record.finding(number).uncertainty for number, name in enumerate(record.names)}
        return each | record.scores

    def uncertainties(self, record: Detections) -> dict[str, np.ndarray]:
        distance = {"distance": record.scores["distance"]} if self.familiarity else {}
        return distance | {record.ranked_by: record.uncertainty}
