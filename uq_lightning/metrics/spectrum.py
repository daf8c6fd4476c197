"""The principal components of a matrix of features, from which ridge regression follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import InputError

MOST_FEATURES = 16_384
_ROWS_AT_ONCE = 4096  # so that only the features themselves, in single precision, grow with the images


def centre_and_scale(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and floored standard deviation, in double precision."""
    count, parts = len(features), features.split(_ROWS_AT_ONCE)
    centre = torch.stack([part.double().sum(0) for part in parts]).sum(0) / count
    spread = (torch.stack([(part - centre).square().sum(0) for part in parts]).sum(0) / count).sqrt()
    # A feature that hardly varies must not have its rounding blown up. Nor may one that is mostly off, as after a
    # ReLU, count for much in the one new patient who has it on.
    lowest, typical = features.amin(0), spread.mean().item() or 1.0
    is_sparse = torch.stack([(part == lowest).sum(0) for part in parts]).sum(0) > count / 2
    return centre, torch.where(is_sparse, spread.clamp(min=typical), spread.clamp(min=1e-3 * typical))


@dataclass(frozen=True)
class Spectrum:
    """The PCA of standardised features Z `[N, D]`: ZᵀZ = Vᵀ diag(`values`) V, with `directions` V."""

    centre: Tensor
    scale: Tensor
    directions: Tensor
    values: Tensor
    count: int

    @classmethod
    def of(cls, features: Tensor) -> Self:
        """Decompose the smaller of ZᵀZ and Z Zᵀ."""
        count, size = features.shape
        if size > MOST_FEATURES:
            raise InputError(f"The network has {size:,} features, and at most {MOST_FEATURES:,} are taken.")
        centre, scale = centre_and_scale(features)
        if count < size:
            rows = (features - centre) / scale
            values, left = torch.linalg.eigh(rows @ rows.T)
            kept = values > 1e-10 * values[-1].clamp(min=1)
            return cls(centre, scale, (left[:, kept] / values[kept].sqrt()).T @ rows, values[kept], count)
        scatter = torch.zeros(size, size, dtype=torch.float64)
        for part in features.split(_ROWS_AT_ONCE):
            rows = (part - centre) / scale
            scatter.addmm_(rows.T, rows)
        values, right = torch.linalg.eigh(scatter)
        return cls(centre, scale, right.T, values.clamp(min=0), count)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.scale

    def projected(self, features: Tensor) -> Tensor:
        return self.standardised(features) @ self.directions.T

    def correlated_with(self, features: Tensor, targets: Tensor) -> Tensor:
        """V Zᵀ `targets`: the right-hand side of ridge regression, along the principal directions."""
        pairs = zip(features.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True)
        return self.directions @ torch.stack([self.standardised(part).T @ own.double() for part, own in pairs]).sum(0)

    def leverages(self, projected: Tensor, groups: np.ndarray, penalty: float) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows `[G, m]` of the groups of each size m, and their blocks `[G, m, m]` of the ridge hat matrix.

        With an intercept, the hat matrix is H = 1 / N + Z (ZᵀZ + penalty I)⁻¹ Zᵀ. What a fit without a group would
        give on that group follows from its block alone, so no fit is repeated.
        """
        weighted = projected / (self.values + penalty).sqrt()
        order = np.argsort(groups, kind="stable")
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        for size in np.unique(sizes):
            rows = torch.from_numpy(order[starts[sizes == size, None] + np.arange(size)])
            yield rows, weighted[rows] @ weighted[rows].mT + 1 / self.count
