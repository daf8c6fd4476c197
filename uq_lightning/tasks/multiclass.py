"""One class for each image. Every softmax of the package is here."""

import math
from dataclasses import dataclass
from typing import overload

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.tasks.task import Task


@dataclass(frozen=True)
class Multiclass(Task):
    """A label is a class's number, outputs are logits `[B, C]`, and a draw is log softmax(logits).

    One logit z, as `[B]` or `[B, 1]`, is a binary classifier with p(class 1) = sigmoid(z): the logits (0, z).

    Example:
        ```python
        task = uq.tasks.Multiclass()
        draw = task.link(task.outputs(torch.tensor([2.0]), count=1))
        assert torch.isclose(draw.exp()[0, 1], torch.tensor(2.0).sigmoid())
        ```
    """

    kind = "classifier"

    def targets(self, labels: Tensor) -> Tensor:
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        elif labels.ndim == 2 and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
            labels = labels.long().argmax(1)
        if labels.ndim != 1 or (labels.is_floating_point() and (labels % 1 != 0).any()):
            raise InputError(
                f"A label must be one class, as a whole number or one-hot. These are {labels.dtype} "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}. "
                "For findings or numbers, see uq.tasks."
            )
        return labels.long()

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        if not 0 <= labels.min() <= labels.max() < size:  # on a GPU, the loss would fail without saying why
            raise InputError(
                f"The labels run from {labels.min()} to {labels.max()}, and the network's classes from 0 to {size - 1}."
            )

    def outputs(self, given: object, count: int) -> Tensor:
        if not isinstance(given, Tensor):
            raise InputError(
                f"A network must give a tensor of logits [B, C], and this one gives a {type(given).__name__}. Wrap it "
                "in a module that returns the logits alone."
            )
        if given.ndim <= 2 and given.numel() == count and given.shape[:1] in ((), (count,)):
            return F.pad(given.reshape(count, 1), (1, 0))
        if given.ndim != 2 or given.shape[0] != count:
            raise InputError(
                f"A network must give logits [B, C], and for B = {count} images this one gives {list(given.shape)}."
            )
        return given

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(outputs, targets, label_smoothing=smoothing)

    def batch_figures(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": (outputs.argmax(1) == targets).float().mean()}

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        return probabilities(outputs), probabilities(outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return log_probabilities(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The logarithm of the mean probability."""
        return draws.logsumexp(1) - math.log(draws.shape[1])

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.exp()

    def median(self, draws: Tensor) -> Tensor:
        """The logarithm of each class's median probability, renormalised, since medians do not sum to 1."""
        count, plain = draws.shape[1], draws.is_cpu and not draws.requires_grad
        ordered = torch.from_numpy(np.sort(draws.numpy(), 1)) if plain else draws.sort(1).values  # six times faster
        return self.link(torch.logaddexp(ordered[:, (count - 1) // 2], ordered[:, count // 2]) - math.log(2))


@overload
def log_probabilities(logits: Tensor) -> Tensor: ...
@overload
def log_probabilities(logits: np.ndarray) -> np.ndarray: ...
def log_probabilities(logits: Tensor | np.ndarray) -> Tensor | np.ndarray:
    """Along the last axis, and in single precision at least."""
    if isinstance(logits, Tensor):
        return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    return special.log_softmax(logits, axis=-1)


@overload
def probabilities(logits: Tensor) -> Tensor: ...
@overload
def probabilities(logits: np.ndarray) -> np.ndarray: ...
def probabilities(logits: Tensor | np.ndarray) -> Tensor | np.ndarray:
    """From logits or log-probabilities. An array's rows sum to 1 in double precision."""
    if isinstance(logits, Tensor):
        return logits.softmax(-1)
    return special.softmax(logits.astype(np.float64, copy=False), axis=-1)
