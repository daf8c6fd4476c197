"""Temperature scaling (Guo et al. 2017)."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from uq_lightning.errors import InputError
from uq_lightning.metrics.arrays import Array, as_array, as_labels
from uq_lightning.posthoc.step import Step
from uq_lightning.predictions import Predictions
from uq_lightning.settings import Positive, checked, storable

LIMIT = 1000.0  # the temperature lies between 1 / LIMIT and LIMIT


@storable
class TemperatureScaling(Step[Predictions]):
    """softmax(log p / T), with the T of greatest likelihood. The predicted class never changes."""

    split = "val"

    @checked
    def __init__(self, temperature: Positive = 1.0, unbounded: bool = False) -> None:
        self.temperature, self.unbounded = temperature, unbounded

    def fit(self, log_probs: Array, labels: Array) -> Self:
        """Fit on log-probabilities or logits `[N, C]`.

        With no mistake among them the likelihood grows without end as T falls to 0. T then stays 1, and `unbounded`
        is set.
        """
        from scipy.optimize import brentq

        logits = as_array(log_probs, "log_probs", 2)
        gaps = logits[np.arange(len(logits)), as_labels(labels, logits)]
        if not np.isfinite(gaps).all() or np.isposinf(logits).any():
            raise InputError("A label has probability 0 or a logit is infinite, which no temperature can mend.")
        gaps = logits - gaps[:, None]
        finite = np.nan_to_num(gaps, neginf=0)

        def slope(log_temperature: float) -> float:
            """The derivative of the NLL in 1 / T. The NLL is convex there, so this has one root."""
            return np.einsum("nc,nc->", softmax(gaps / np.exp(log_temperature), axis=1), finite)

        self.unbounded, reach = bool(gaps.max() <= 0), np.log(LIMIT)
        if self.unbounded:
            self.temperature = 1.0
        elif slope(reach) >= 0 or slope(-reach) <= 0:
            self.temperature = LIMIT if slope(reach) >= 0 else 1 / LIMIT
        else:
            self.temperature = float(np.exp(brentq(slope, -reach, reach, xtol=1e-10)))
        return self

    def apply(self, log_probs: Tensor | np.ndarray) -> Tensor:
        """Calibrated log-probabilities `[N, C]`."""
        logits = torch.as_tensor(log_probs)
        return (logits.to(torch.promote_types(logits.dtype, torch.float32)) / self.temperature).log_softmax(-1)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        return self.apply(log_probs)

    def learn(self, predictions: Predictions, *_: Predictions) -> None:
        self.fit(predictions.log_probs, predictions.known_labels)

    def revise(self, predictions: Predictions) -> Predictions:
        # The baseline too: a temperature reorders margins, and that must not pass for a benefit of the draws.
        log_probs, one_pass = (self.apply(each).numpy() for each in (predictions.log_probs, predictions.one_pass))
        return replace(predictions, log_probs=log_probs, one_pass=one_pass)

    def explain(self) -> str:
        if self.unbounded:
            return "The temperature was left at 1: the validation split held no mistake to fit it on."
        return f"Probabilities are scaled by a temperature of {self.temperature:.3g}, fitted on the validation split."

    def fitted(self) -> dict[str, float]:
        return {"temperature": self.temperature}

    def warning(self) -> str | None:
        if self.temperature == LIMIT:
            return "On the validation split the model did no better than chance, so its probabilities are now flat."
        return None
