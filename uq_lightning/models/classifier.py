"""A model that gives one class for each image."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.classes import Classes
from uq_lightning.data.gathering import Values
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.metrics.calibration import negative_log_likelihood
from uq_lightning.models.inference import Inference
from uq_lightning.models.supervised import Supervised
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.lipschitz import lipschitz_in
from uq_lightning.nn.own import Given
from uq_lightning.posthoc.screening import ScreeningRule
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions, probabilities
from uq_lightning.predictors.adaptive import draw_until_settled
from uq_lightning.predictors.augmentation import TestTimeAugmentation
from uq_lightning.predictors.base import OnePass, Predictor
from uq_lightning.predictors.reduction import reduce_draws
from uq_lightning.tasks import Multiclass

_OF_SEVERAL_DRAWS = r"draws|iqr|mutual_information|onset-?\d+_(iqr|one_pass)"  # scores that say nothing of one pass


class Classifier(Supervised[Predictions]):
    """`predict` gives the whole record. Calling the model gives calibrated log-probabilities `[B, C]`."""

    kind = "classifier"
    classes: Classes

    def __init__(
        self,
        architecture: Architecture | Sequence[Architecture],
        classes: Classes,
        preprocessing: Preprocessing,
        *,
        fetch: bool = True,
    ) -> None:
        self.classes = classes
        super().__init__(architecture, Multiclass(), preprocessing, fetch=fetch)

    @classmethod
    def around(cls, network: nn.Module, classes: Classes | None = None) -> Self:
        """A user's own network or Predictor, as it is. Without `classes`, they are numbered once it has run."""
        return cls(Given(network), classes or Classes(), AsGiven()).with_own_pooling()

    @property
    def labelling(self) -> Classes:
        return self.classes

    @property
    def size(self) -> int:
        return len(self.classes)

    def equip(self, network: nn.Module) -> None:
        """A network without a task is a classifier's."""

    def _with_size(self, size: int) -> Self:
        other = copy.copy(self)
        other.classes = self.classes if self.size else self.classes.found_in((), order=list(map(str, range(size))))
        if other.size != size:
            raise InputError(f"The network gives {size} classes, and {other.size} are named.")
        return other

    @property
    def gives_radius(self) -> bool:
        return lipschitz_in(self.network) is not None and type(self.predictor) is OnePass

    def require_inference(self, inference: Inference, steps: Iterable[Step[Any]]) -> None:
        if any(map(lipschitz_in, self.members)):
            self._require_radius(inference)
        if inference.adaptive and not (isinstance(self.predictor, TestTimeAugmentation) and _decide(steps)):
            raise InputError("inference.adaptive needs test-time augmentation, and a referral rule or prediction sets.")
        if inference.adaptive and any(isinstance(step, ScreeningRule) for step in steps):
            raise InputError("inference.adaptive settles one image at a time, and cannot settle a patient's decision.")
        super().require_inference(replace(inference, adaptive=False), steps)

    def _require_radius(self, inference: Inference) -> None:
        if not self.gives_radius:
            cause = "an ensemble" if len(self.members) > 1 else type(self.predictor).__name__
            raise InputError(
                f"A Lipschitz network's radius is about its one pass, and {cause} would void it. Use one network, with "
                "predictor=one_pass, as model=lipschitz does."
            )
        if inference != Inference():
            raise InputError(
                "A Lipschitz network's radius is verified in float32, so leave out the inference settings."
            )

    def reduced(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        return reduce_draws(predictor, draws, self._onsets)

    def _drawn(self, predictor: Predictor, images: Tensor) -> dict[str, Tensor]:
        if self.deployment.adaptive and _decide(self.posthoc) and isinstance(predictor, TestTimeAugmentation):
            return draw_until_settled(predictor, images, partial(self._decisions, predictor), self._onsets)
        return super()._drawn(predictor, images)

    def figures(self, record: Predictions) -> dict[str, float]:
        nll = negative_log_likelihood(record.log_probs, record.known_labels)
        return {"accuracy": float(1 - record.errors.mean()), "nll": nll}

    @property
    def _onsets(self) -> dict[int, Tensor]:
        return {onset: torch.from_numpy(self.classes.grades >= onset) for onset in self.classes.onsets}

    def _decisions(self, predictor: Predictor, values: dict[str, Tensor]) -> np.ndarray:
        """Each row's class, referral and set, as the post-hoc steps would leave them."""
        scores = {name: value.numpy() for name, value in values.items()}
        log_probs, rows = scores.pop("log_probs"), np.arange(len(values["draws"]))
        steps = [step for step in self.posthoc if step is not self.familiarity]  # which no draw changes
        record = self.revised(Predictions(log_probs, rows, None, rows, log_probs, scores, predictor.uncertainty), steps)
        return np.column_stack([each for each in (record.predicted, record.refer, record.sets) if each is not None])

    def record(self, values: Values, images: ImageSet) -> Predictions:
        scores = {name: value for name, value in values.items() if name not in ("index", "log_probs", "one_pass")}
        for onset in self.classes.onsets:
            scores[f"onset{onset}_one_pass"] = probabilities(values["one_pass"])[:, self.classes.grades >= onset].sum(1)
        return Predictions(
            values["log_probs"],
            images.ids,
            images.labels,
            images.groups,
            values["one_pass"],
            scores,
            self.predictor.uncertainty,
            columns=images.columns,
        )

    def table(self, record: Predictions) -> pd.DataFrame:
        names = pd.Index(self.classes.names)
        columns: dict[str, Any] = {"id": record.ids}
        if record.labels is not None:
            columns["label"] = names[record.labels]
        columns |= {
            "prediction": names[record.predicted],
            "confidence": record.confidence,
            "uncertainty": record.uncertainty,
            "refer": 0 if record.refer is None else record.refer.astype(int),
        }
        if record.radius is not None:
            columns["radius"] = np.floor(record.radius * 1e5) / 1e5  # so that writing it cannot round it up
        if record.unfamiliar is not None or record.screening is not None or "unreadable" in record.reasons:
            columns["reason"] = record.reasons
        if record.columns is not None and "patient" in record.columns:
            columns["patient"] = record.columns["patient"].to_numpy()
        if record.sets is not None:
            columns |= {"set": [" | ".join(names[row]) for row in record.sets], "set_size": record.sets.sum(1)}
        probs = pd.DataFrame(record.probs, columns="p_" + names)
        if record.screening is not None:
            columns["positive"] = record.screening["positive"].to_numpy(int)
            if "p_positive" not in probs:  # as it is where the disease's class has that name
                columns["p_positive"] = record.screening["p_positive"].to_numpy()
        return pd.concat([pd.DataFrame(columns), probs], axis=1)

    def scores(self, record: Predictions) -> dict[str, np.ndarray]:
        drawn = [name for name in record.scores if record.sampled or not re.fullmatch(_OF_SEVERAL_DRAWS, name)]
        scores = {name: record.score(name) for name in ("margin", "entropy", *drawn) if name != "radius"}
        if self.classes.ordered:
            scores["median_grade"] = np.array(self.classes.names)[self.classes.median(record.probs)]
        if record.screening is not None and "has_disease" in record.screening:
            scores["has_disease"] = record.screening["has_disease"].to_numpy(int)
        return scores | {"precision": np.full(len(record), self.deployment.precision)}

    def uncertainties(self, record: Predictions) -> dict[str, np.ndarray]:
        names = ["doubt", "margin", "entropy"]
        if record.sampled:
            names += ["iqr", "mutual_information"]
        if self.familiarity:
            names.insert(0, "distance")
        return {name: record.score(name) for name in names}


def _decide(steps: Iterable[Step[Predictions]]) -> bool:
    return any(step.split == "calibration" for step in steps)
