"""From a network's outputs to draws, and from draws to one prediction: all that a predictor needs of a task."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.probabilities import log_probabilities, probabilities


class Link:
    """The identity link, whose draws are the outputs themselves."""

    def outputs(self, given: object, count: int) -> Tensor:
        """Check a network's output for `count` images, and put it in the form that `loss` and `link` take."""
        return as_table(given, count, "[B, C]")

    def link(self, outputs: Tensor) -> Tensor:
        """Turn one pass's outputs into one draw, in single precision at least."""
        return outputs.float() if outputs.element_size() < 4 else outputs

    def mean(self, draws: Tensor) -> Tensor:
        """Pool `[B, S, …]` to `[B, …]` by the mean."""
        return draws.mean(1)

    def median(self, draws: Tensor) -> Tensor:
        """Pool `[B, S, …]` to `[B, …]` in a way that a few wild draws cannot move."""
        return self.mean(middle_pair(draws))

    def plain(self, pooled: Tensor) -> Tensor:
        """Pooled draws as a person reads them: probabilities, or a mean and a variance."""
        return pooled


class Softmax(Link):
    """Outputs are logits `[B, C]`, and a draw is their log softmax. One logit z stands for the two (0, z)."""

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

    def link(self, outputs: Tensor) -> Tensor:
        return log_probabilities(outputs)

    def mean(self, draws: Tensor) -> Tensor:
        """The logarithm of the mean probability."""
        return draws.logsumexp(1) - math.log(draws.shape[1])

    def median(self, draws: Tensor) -> Tensor:
        """The logarithm of each class's median probability, renormalised, since medians do not sum to 1."""
        count, plain = draws.shape[1], draws.is_cpu and not draws.requires_grad
        ordered = torch.from_numpy(np.sort(draws.numpy(), 1)) if plain else draws.sort(1).values  # six times faster
        return self.link(torch.logaddexp(ordered[:, (count - 1) // 2], ordered[:, count // 2]) - math.log(2))

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.exp()

    def targets(self, labels: Tensor) -> Tensor:
        """Each image's class, from whole numbers, or from one-hot or soft labels."""
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        elif are_soft(labels):
            labels = labels.float().argmax(1)
        if labels.ndim != 1 or (labels.is_floating_point() and (labels % 1 != 0).any()):
            raise InputError(
                f"A label must be one class, as a whole number, one-hot or soft. These are {labels.dtype} "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}. "
                "For findings or numbers, see uq.tasks."
            )
        return labels.long()

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """The d and v of the logits' Fisher information diag(d) − v vᵀ, which are both the probabilities."""
        return probabilities(outputs), probabilities(outputs)


def link_of(network: nn.Module) -> Link:
    """The task that a network carries as its attribute `task`. One that carries none gives a classifier's logits."""
    carried = getattr(network, "task", None)
    return carried if isinstance(carried, Link) else Softmax()


def are_soft(labels: Tensor) -> bool:
    """Whether each row is a distribution over the classes, as a one-hot label is too."""
    return labels.ndim == 2 and labels.shape[1] > 1 and sum_to_one(labels)


def sum_to_one(rows: Tensor) -> bool:
    return bool((rows >= 0).all() and ((rows.float().sum(1) - 1).abs() < 0.01).all())


def as_table(given: object, count: int, wanted: str, columns: int | None = None) -> Tensor:
    """Refuse outputs that are not one row for each of `count` images."""
    if not isinstance(given, Tensor) or given.ndim != 2 or given.shape != (count, columns or given.shape[1]):
        found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
        raise InputError(f"For this task a network must give {wanted}, and for B = {count} this one gives {found}.")
    return given


def middle_pair(draws: Tensor) -> Tensor:
    """`[B, S, …]` to `[B, 2, …]`: the two values in the middle, which are one and the same if S is odd."""
    ordered, count = draws.sort(1).values, draws.shape[1]
    return ordered[:, (count - 1) // 2 : count // 2 + 1].expand(-1, 2, *draws.shape[2:])
