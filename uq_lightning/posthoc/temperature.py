"""Temperature scaling (Guo et al. 2017)."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.link import Softmax
from uq_lightning.core.probabilities import log_probabilities, probabilities
from uq_lightning.core.settings import Positive, checked, storable
from uq_lightning.metrics.arrays import Array, as_labels, as_logits
from uq_lightning.posthoc.step import Step

LIMIT = 1000.0  # the temperature lies between 1 / LIMIT and LIMIT


@storable
class TemperatureScaling(Step):
    """softmax(log p / T), with the T of greatest likelihood (Guo et al. 2017). The predicted class never changes.

    Example:
        ```python
        logits, labels = torch.tensor([[4.0, 0.0]] * 4), torch.tensor([0, 0, 0, 1])
        scaling = uq.posthoc.TemperatureScaling().fit(logits, labels)
        assert torch.isclose(scaling.apply(logits).exp()[0, 0], torch.tensor(0.75))
        ```
    """

    split = "val"
    writes = "log_probs"
    # The baseline too: a temperature reorders margins, and that must not pass for a benefit of the draws.
    maps = ("log_probs", "one_pass")
    for_each_finding = True

    @checked
    def __init__(self, temperature: Positive = 1.0, unbounded: bool = False) -> None:
        self.temperature, self.unbounded = temperature, unbounded

    def fit(self, log_probs: Array, labels: Array) -> Self:
        """Fit on log-probabilities or logits `[N, C]`.

        With no mistake among them the likelihood grows without end as T falls to 0. T then stays 1, and `unbounded`
        is set.
        """
        from scipy.optimize import brentq

        logits = as_logits(log_probs)
        gaps = logits[np.arange(len(logits)), as_labels(labels, logits)]
        if not np.isfinite(gaps).all() or np.isposinf(logits).any():
            raise InputError("A label has probability 0 or a logit is infinite, which no temperature can mend.")
        gaps = logits - gaps[:, None]
        finite = np.nan_to_num(gaps, neginf=0)

        def slope(log_temperature: float) -> float:
            """The derivative of the NLL in 1 / T. The NLL is convex there, so this has one root."""
            return np.einsum("nc,nc->", probabilities(gaps / np.exp(log_temperature)), finite)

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
        given = torch.as_tensor(log_probs)
        if given.ndim < 3 and len(given):  # draws [N, S, C] are scaled one by one
            # A vector is one image's classes if it is normalised, as the logits of several images hardly are.
            single = given.ndim == 1 and bool(given.logsumexp(0).abs() < 1e-3)
            if not single and as_logits(given.detach()).shape != given.shape:
                given = Softmax().outputs(given, len(given))
        return log_probabilities(given.to(torch.promote_types(given.dtype, torch.float32)) / self.temperature)

    def calibrated(self, log_probs: Tensor) -> Tensor:
        return self.apply(log_probs)  # with its gradient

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
