"""A model that gives a number for each image, and its variance."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.data.gathering import Values
from uq_lightning.data.image_set import ImageSet
from uq_lightning.estimates import Estimates
from uq_lightning.models.supervised import Supervised
from uq_lightning.nn.units import Units
from uq_lightning.predictors.base import Predictor


class Regressor(Supervised[Estimates]):
    """`predict` gives the whole record. Calling the model gives a mean and a calibrated log-variance `[B, 2]`."""

    kind = "regression"
    has_rankings = False

    def equip(self, network: nn.Module) -> None:
        super().equip(network)
        network.units = Units()

    def before_learning(self, splits: Mapping[str, ImageSet]) -> None:
        labels = splits["train"].labels
        if labels is not None and not np.ptp(labels):
            raise InputError(f"Every training label is {labels[0]:g}, so there is nothing to learn.")
        for layer in self.network.modules():
            if isinstance(layer, Units) and labels is not None:
                layer.fit_once(labels)

    def reduced(self, predictor: Predictor, draws: Tensor) -> dict[str, Tensor]:
        draws = draws.cpu().double()
        means, log_variances = draws.unbind(2)
        values = {
            "prediction": predictor.pool(draws)[:, 0],
            "noise": log_variances.exp().mean(1),
            "spread": means.var(1, correction=0),
            "draws": torch.full((len(draws),), draws.shape[1]),
        }
        return values | predictor.scores(draws)

    def record(self, values: Values, images: ImageSet) -> Estimates:
        parts: dict[str, Any] = {name: values[name] for name in ("prediction", "noise", "spread")}
        scores = {name: value for name, value in values.items() if name not in ("index", "one_pass", *parts)}
        return Estimates(**images.known, scores=scores, one_pass=values["one_pass"][:, 0], **parts)

    def figures(self, record: Estimates) -> dict[str, float]:
        return {"mae": float(np.abs(record.residuals).mean()), "nll": float(record.log_losses.mean())}

    def table(self, record: Estimates) -> pd.DataFrame:
        columns: dict[str, Any] = {"id": record.ids}
        if record.labels is not None:
            columns["label"] = record.labels
        columns |= {"prediction": record.prediction, "uncertainty": record.uncertainty}
        if record.intervals is not None:
            columns |= {"lower": record.intervals[:, 0], "upper": record.intervals[:, 1]}
        return pd.DataFrame(columns | record.referral_columns)

    def scores(self, record: Estimates) -> dict[str, np.ndarray]:
        return {"noise_variance": record.noise, "draws_variance": record.spread} | record.scores

    def uncertainties(self, record: Estimates) -> dict[str, np.ndarray]:
        distance = {"distance": record.scores["distance"]} if self.familiarity else {}
        return distance | {"deviation": record.uncertainty} | ({"spread": record.spread} if record.sampled else {})
