"""A linear head on features, for classes or for ordered grades."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Head(nn.Module):
    """Features `[B, D]`, standardised, to logits `[B, C]`.

    An ordinal head has one score s, and P(grade ≤ k) = sigmoid(c_k − s) for rising cut points c (McCullagh 1980).
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int, classes: int, *, ordinal: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.linear = nn.Linear(size, 1 if ordinal else classes)
        self.link = CutPoints(classes) if ordinal else nn.Identity()

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.scale

    def forward(self, features: Tensor) -> Tensor:
        return self.link(self.linear(self.standardised(features)))


class CutPoints(nn.Module):
    """A score `[B, 1]` to the grades' log-probabilities. It learns the first cut and the logarithms of the gaps."""

    follows_head = True

    def __init__(self, grades: int) -> None:
        super().__init__()
        self.spacing = nn.Parameter(torch.zeros(grades - 1))

    def forward(self, scores: Tensor) -> Tensor:
        gaps = self.spacing[1:].exp()
        below = torch.cat([self.spacing[:1], gaps]).cumsum(0) - scores.to(self.spacing.dtype)
        # sigmoid(b) − sigmoid(a) = sigmoid(b) sigmoid(−a) (1 − exp(a − b)), which loses nothing in the tails.
        upper, lower = F.pad(F.logsigmoid(below), (0, 1)), F.pad(F.logsigmoid(-below), (1, 0))
        return upper + lower + F.pad((-(-gaps).expm1()).log(), (1, 1))
