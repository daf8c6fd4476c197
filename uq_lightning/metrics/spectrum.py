"""The principal components of a matrix of features, from which ridge regression follows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from scipy.linalg import blas, eigh
from torch import Tensor

from uq_lightning.core.errors import InputError

MOST_FEATURES = 16_384
_ROWS_AT_ONCE = 1024  # so that only the features themselves, in single precision, grow with the images
_ROWS_IN_CACHE = 64  # for work that waits on memory, and not on arithmetic


def centre_and_scale(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and floored standard deviation, in double precision."""
    count, parts = len(features), features.split(_ROWS_IN_CACHE)
    centre = reduce(torch.add, (part.sum(0, dtype=torch.float64) for part in parts)) / count
    spread = (reduce(torch.add, ((part - centre).square_().sum(0) for part in parts)) / count).sqrt()
    # A feature that hardly varies must not have its rounding blown up. Nor may one that is mostly off, as after a
    # ReLU, count for much in the one new patient who has it on.
    lowest, typical = features.amin(0), spread.mean().item() or 1.0
    is_sparse = reduce(torch.add, ((part - lowest).eq_(0).sum(0) for part in parts)) > count / 2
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
        scatter = np.zeros((size, size), order="F")
        for part in features.split(_ROWS_AT_ONCE):  # one triangle is enough, which torch cannot make use of
            scatter = blas.dsyrk(1, (part - centre).div_(scale).numpy().T, 1, scatter, lower=True, overwrite_c=True)
        values, right = map(torch.from_numpy, eigh(scatter, overwrite_a=True, driver="evd"))
        return cls(centre, scale, right.T, values.clamp(min=0), count)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre).div_(self.scale)

    def projected(self, features: Tensor) -> Tensor:
        return torch.cat([self.standardised(part) @ self.directions.T for part in features.split(_ROWS_AT_ONCE)])

    def correlated_with(self, features: Tensor, targets: Tensor) -> Tensor:
        """V Zᵀ `targets`: the right-hand side of ridge regression, along the principal directions."""
        pairs = zip(features.split(_ROWS_IN_CACHE), targets.split(_ROWS_IN_CACHE), strict=True)
        return self.directions @ reduce(torch.add, (self.standardised(part).T @ own.double() for part, own in pairs))

    def leverages(
        self, projected: Tensor, groups: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """A penalty's place, the rows `[G, m]` of a few groups of one size, and their blocks of the ridge hat matrix.

        With an intercept, the hat matrix is H = 1 / N + Z (ZᵀZ + penalty I)⁻¹ Zᵀ. What a fit without a group would
        give on that group follows from its block alone, so no fit is repeated.
        """
        weights = [1 / (self.values + penalty) for penalty in penalties]
        order = np.argsort(groups, kind="stable")
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        for size in np.unique(sizes).tolist():
            members = torch.from_numpy(order[starts[sizes == size, None] + np.arange(size)])
            for rows in members.split(max(1, _ROWS_IN_CACHE // size)):
                own = projected[rows]
                for place, weight in enumerate(weights):
                    yield place, rows, own * weight @ own.mT + 1 / self.count
