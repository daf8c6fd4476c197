"""Probabilistic PCA of the training features (Tipping and Bishop 1999), with few enough components to keep privacy.

A Gaussian that is fitted along every direction lies nearer to each training image than to any other image, so its
distance tells who was in the training set (membership inference).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.runtime import seeded
from uq_lightning.metrics import area_under_roc
from uq_lightning.metrics.spectrum import centre_and_scale

_FOLDS = 5
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # of components, that are tried
_PATIENTS_FOR_EACH = 10
_MOST_AUC = 0.6  # of the distance, for telling training patients from others
_MOST_SHARE = 1 / 3  # of a component's variance that one patient may have, before it is that patient's own


@dataclass(frozen=True)
class ProbabilisticPCA:
    """Leading `directions` `[K, D]` of the standardised features, the widest first.

    `variances` `[K]` are along them, and `rests` `[K + 1]` in every direction beside the first 0, 1, … K of them.
    """

    centre: Tensor
    scale: Tensor
    directions: Tensor
    variances: Tensor
    rests: Tensor

    @classmethod
    def of(cls, features: Tensor, patients: np.ndarray, most: int, shrinkage: float) -> Self:
        """Fit up to `most` components, with each variance shrunk towards 1. `patients` are numbers from 0."""
        centre, scale = (each.float() for each in centre_and_scale(features))
        rows = (features - centre).div_(scale)
        with seeded(rows.device, 0):
            directions = torch.svd_lowrank(rows, min(most + 16, *rows.shape), niter=3)[2].T[:most]
        squares = (rows @ directions.T).square()
        by_patient = squares.new_zeros(patients.max() + 1, len(directions))
        by_patient.index_add_(0, torch.from_numpy(patients), squares)
        shared = by_patient.amax(0) < _MOST_SHARE * by_patient.sum(0)
        variances = squares.mean(0)[shared]
        beside = (rows.square_().mean(0).sum() - F.pad(variances.cumsum(0), (1, 0))).clamp(min=0)
        rests = beside / (len(centre) - torch.arange(len(beside))).clamp(min=1)
        variances, rests = ((1 - shrinkage) * each + shrinkage for each in (variances, rests))
        return cls(centre, scale, directions[shared], variances, rests)

    def distances(self, features: Tensor, counts: list[int]) -> Tensor:
        """Mahalanobis' distance per dimension `[N, len(counts)]`, with each number of components."""
        rows = (features - self.centre).div_(self.scale)
        squares = (rows @ self.directions.T).square()
        along = F.pad((squares / self.variances).cumsum(1), (1, 0))
        beside = (rows.square_().sum(1, keepdim=True) - F.pad(squares.cumsum(1), (1, 0))).clamp(min=0) / self.rests
        return ((along + beside)[:, [min(count, len(self.variances)) for count in counts]] / len(self.centre)).sqrt()


def patient_folds(patients: np.ndarray) -> Iterator[np.ndarray]:
    """Five folds by patient, each as a mask of the images. `patients` are numbers from 0."""
    fold = np.random.default_rng(0).permutation(patients.max() + 1)[patients] % _FOLDS
    return (fold == each for each in np.unique(fold) if (fold != each).any())  # a lone patient cannot be left out


def private_components(
    features: Tensor, patients: np.ndarray, shrinkage: float
) -> tuple[ProbabilisticPCA, int, np.ndarray]:
    """The components, how many of them may be kept, and each image's distance when its patient's fold is left out.

    It is as many as leave the patients' mean distances much the same, whether they were in the fit or left out of it.
    """
    count = patients.max() + 1
    most = min(count // _PATIENTS_FOR_EACH, features.shape[1], _COUNTS[-1])
    counts = sorted({0, most, *(each for each in _COUNTS if each < most)})
    whole = ProbabilisticPCA.of(features, patients, most, shrinkage)
    inside = whole.distances(features, counts)
    outside = inside.clone()
    for out in patient_folds(patients):
        without = ProbabilisticPCA.of(features[~out], patients[~out], most, shrinkage)
        outside[out] = without.distances(features[out], counts)
    means = np.concatenate([pd.DataFrame(each.numpy()).groupby(patients).mean() for each in (inside, outside)])
    is_outside, chosen = np.arange(len(means)) >= count, 0
    while chosen + 1 < len(counts) and area_under_roc(means[:, chosen + 1], is_outside) <= _MOST_AUC:
        chosen += 1
    return whole, min(counts[chosen], len(whole.variances)), outside[:, chosen].numpy()
