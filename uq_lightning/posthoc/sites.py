"""Learning what the training images' sites look like, whether or not they are named."""

import warnings
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.settings import checked, storable
from uq_lightning.metrics.spectrum import centre_and_scale
from uq_lightning.patients.sites import KnownSites, patient_means

COORDINATES = 64
_FEWEST_PATIENTS = 20
_PATIENTS_FOR_EACH = 25  # cluster that is tried
_SMALLEST_CLUSTER = 10  # patients, so that no centre is one person's
_MOST_CLUSTERS = 32
_TOLERANCE = 0.1  # of a patient's variance. One site's best and worst photographs differ by far less.


@storable
class SiteMap:
    """From an image's features to a few coordinates in which sites differ and disease does not.

    The standardised features lose the span of the labels' means, and are projected on random directions. Most of what
    tells two cameras apart lies beside the leading principal components, and random directions reveal no patient. The
    patients are then clustered, and the coordinates are whitened within the clusters.

    Attributes:
        sites: The fields of `KnownSites`.

    Example:
        ```python
        from uq_lightning.patients.sites import KnownSites
        from uq_lightning.posthoc.sites import SiteMap

        found = SiteMap.of(torch.randn(200, 80), patients=np.arange(200), labels=None)
        elsewhere = found.coordinates(torch.randn(10, 80) + 1).numpy()
        test = KnownSites(**found.sites).test(elsewhere, np.arange(10), are_named=True)
        assert test.distance > test.limit
        ```
    """

    @checked
    def __init__(self, centre: Tensor, directions: Tensor, sites: dict[str, Any]) -> None:
        self.centre, self.directions, self.sites = centre, directions, sites

    @classmethod
    def of(cls, features: Tensor, patients: np.ndarray, labels: np.ndarray | None) -> Self | None:
        """None for too few patients, or features in which nothing varies but the label."""
        count = len(np.unique(patients))
        if count < _FEWEST_PATIENTS:
            return None
        centre, scale = (each.float() for each in centre_and_scale(features))
        rows, kinds = (features.float() - centre).div_(scale), _kinds_of_case(labels, len(features))
        directions = _random_directions_beside(_span_of_means(rows, kinds))
        points = patient_means((rows @ directions).double().numpy(), patients)
        if points.var(0).sum() < 1e-6:
            return None
        centres, whitening, variances = _clusters(points)
        # Where a label has few patients, its mean is not quite where it was taken to be.
        of_a_kind = float(np.median([len(np.unique(patients[each > 0])) for each in kinds.T.numpy()]))
        spread, padding = float(variances.sum()), (0, COORDINATES - directions.shape[1])
        sites = KnownSites(
            np.pad(centres, ((0, 0), padding)).round(3).tolist(),
            spread,
            spread**2 / float(np.square(variances).sum()),
            spread * (_TOLERANCE + 1 / of_a_kind),
            len(patients) / count,
        )
        directions = directions / scale[:, None] @ torch.from_numpy(whitening).float()
        return cls(centre, F.pad(directions, padding), asdict(sites))

    def coordinates(self, features: Tensor) -> Tensor:
        """`[B, COORDINATES]`."""
        return (features.float() - self.centre.to(features.device)) @ self.directions.to(features.device)


def _kinds_of_case(labels: np.ndarray | None, count: int) -> Tensor:
    """`[N, M]`: an indicator of each class, finding or tenth of a number's range, or else one of all the images."""
    columns = [np.ones(count, bool)]
    for own in () if labels is None or labels.dtype.kind not in "iubf" else labels.reshape(count, -1).T:
        if labels is not None and labels.ndim > 1 and own.dtype.kind != "f":
            columns.append(own > 0)
            continue
        own = np.digitize(own, np.quantile(own, np.arange(1, 10) / 10)) if own.dtype.kind == "f" else own
        columns += [own == value for value in np.unique(own)]
    return torch.from_numpy(np.column_stack([each for each in columns if each.any()])).float()


def _span_of_means(rows: Tensor, kinds: Tensor) -> Tensor:
    """An orthonormal basis `[D, M]` of the directions in which another mix of cases moves the mean."""
    basis, lengths, _ = torch.linalg.svd((rows.T @ kinds / kinds.sum(0)).double(), full_matrices=False)
    return basis[:, lengths > 1e-4 * len(basis) ** 0.5]


def _random_directions_beside(span: Tensor) -> Tensor:
    count = min(COORDINATES, span.shape[0] - span.shape[1])
    random = torch.from_numpy(np.random.default_rng(0).normal(size=(len(span), count)))
    return torch.linalg.qr(random - span @ (span.T @ random)).Q.float()


def _clusters(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The whitened centres, the matrix that whitens, and the variances that it leaves.

    There are more clusters than sites, so their number need not be right. Whitening within the first clusters sets a
    small site further apart, and so the second ones hold it more purely.
    """
    whitening = np.eye(points.shape[1])
    for _ in range(2):
        members = _k_means(points @ whitening)
        centres = patient_means(points, members)
        residuals = points - centres[members]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / (len(points) - len(centres)))
        variances = variances.clip(min=0) + 1e-9
        shrinkage = np.clip(len(variances) / len(points), 0.1, 1)
        shrunk = (1 - shrinkage) * variances + shrinkage * variances.mean()
        whitening = axes / np.sqrt(shrunk)
    return centres @ whitening, whitening, variances / shrunk


def _k_means(points: np.ndarray) -> np.ndarray:
    """Each point's cluster, numbered from 0. One that is too small gives its points to the others."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    count = int(np.clip(len(points) // _PATIENTS_FOR_EACH, 1, _MOST_CLUSTERS))
    with warnings.catch_warnings(action="ignore"):  # of identical points
        centres = KMeans(count, n_init=4, random_state=0).fit(points).cluster_centers_
    while True:
        members = pairwise_distances_argmin(points, centres)
        sizes = np.bincount(members, minlength=len(centres))
        if sizes.min() >= _SMALLEST_CLUSTER:
            return members
        centres = np.delete(centres, sizes.argmin(), 0)
