"""Several findings for each image."""

from collections.abc import Sequence
from dataclasses import field
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings, storable
from uq_lightning.tasks.task import Task, middle_pair

MASKED = -1
Policy = Literal["mask", "negative", "positive"]


@storable
@settings
class Multilabel(Task):
    """Labels `[B, K]` are 1, 0, or −1 where masked. Outputs and draws are each finding's log-odds `[B, K]`.

    Attributes:
        names: The findings. By default, those that the data has.
        uncertain: What a label file's −1 stands for. A masked label takes no part in training, fitting or any figure.
        empty: What its empty cell stands for. It must be given if there are any.
        onsets: For a column of grades, the lowest that counts as the finding.
        separator: What joins the names in one cell, or `space`. It must be given where the column leaves a doubt.
    """

    names: tuple[str, ...] = ()
    uncertain: Policy = "mask"
    empty: Policy | None = None
    onsets: dict[str, float] = field(default_factory=dict)
    separator: str | None = None

    kind = "multilabel"

    @property
    def size(self) -> int:
        return len(self.names)

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """From each image's marks, in the order of `names` and with spaces between."""
        marks = np.array([label.split() for label in labels], dtype=np.int64)
        if self.names and marks.size and marks.shape[1] != self.size:
            raise InputError(
                f"The labels are read as {marks.shape[1]} findings, and the model has {self.size}: "
                f"{listing(self.names)}. Name the data again with data=, which reads it by these names."
            )
        return marks

    def targets(self, labels: Tensor) -> Tensor:
        labels = labels[:, None] if labels.ndim == 1 else labels
        labels = labels.float().nan_to_num(MASKED)
        if labels.ndim != 2 or not ((labels == 0) | (labels.abs() == 1)).all():
            raise InputError(
                f"Findings must be labelled [B, K] by 1 and 0, or by −1 or NaN where masked. These are "
                f"{list(labels.shape)}, and begin {labels.flatten()[:4].tolist()}."
            )
        return labels.long()

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        if labels.ndim != 2 or labels.shape[1] != size:
            raise InputError(f"The network gives {size} findings, and the labels are {list(labels.shape)}.")

    def outputs(self, given: object, count: int) -> Tensor:
        if isinstance(given, Tensor) and given.shape == (count,):
            return given[:, None]
        return self._table(given, count, "log-odds [B, K]")

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        known = targets != MASKED
        wanted = targets.clamp(min=0) * (1 - smoothing) + smoothing / 2
        losses = F.binary_cross_entropy_with_logits(outputs, wanted.to(outputs.dtype), reduction="none")
        return (losses * known).sum() / known.sum().clamp(min=1)

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        diagonal = outputs.sigmoid() * (-outputs).sigmoid()
        return diagonal if targets is None else diagonal * (targets != MASKED), torch.zeros_like(outputs)

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    def mean(self, draws: Tensor) -> Tensor:
        """The log-odds of each finding's mean probability."""
        return F.logsigmoid(draws).logsumexp(1) - F.logsigmoid(-draws).logsumexp(1)

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.sigmoid()

    def median(self, draws: Tensor) -> Tensor:
        return self.mean(middle_pair(draws))
