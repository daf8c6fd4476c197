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
_WORTH_FILLING = 7  # patients
_MOST_CLUSTERS = 32
_MOST_SMALL_SITES = 8
_SEARCHES = 200  # for each small site
_TOLERANCE = 0.1  # of a patient's variance. One site's best and worst photographs differ by far less.


@storable
class SiteMap:
    """A projection of an image's features to a few coordinates in which sites differ and disease does not.

    The standardised features lose the span of the labels' means, and are projected on random directions. Most of what
    tells two cameras apart lies beside the leading principal components, and random directions reveal no patient. The
    patients are then clustered, and the coordinates are whitened within the clusters.

    Attributes:
        sites: The fields of `KnownSites`.
    """

    @checked
    def __init__(self, centre: Tensor, directions: Tensor, sites: dict[str, Any]) -> None:
        self.centre, self.directions, self.sites = centre, directions, sites

    @classmethod
    def of(cls, features: Tensor, patients: np.ndarray, labels: np.ndarray | None) -> Self | None:
        """Fit on training features. None for too few patients, or where nothing varies but the label."""
        count = len(np.unique(patients))
        if count < _FEWEST_PATIENTS:
            return None
        centre, scale = (each.float() for each in centre_and_scale(features))
        rows, kinds = (features.float() - centre).div_(scale), _kinds_of_case(labels, len(features))
        directions = _random_directions_beside(_span_of_means(rows, kinds))
        points = patient_means((rows @ directions).double().numpy(), patients)
        if points.var(0).sum() < 1e-6:
            return None
        centres, sizes, whitening, variances = _clusters(points)
        # A rare label's mean is not quite where it was taken to be. Allowing for the very rarest would hide real sites.
        rarest = max(min(len(np.unique(patients[each > 0])) for each in kinds.T.numpy()), _SMALLEST_CLUSTER)
        spread, padding = float(variances.sum()), (0, COORDINATES - directions.shape[1])
        sites = KnownSites(
            np.pad(centres, ((0, 0), padding)).round(3).tolist(),
            spread,
            spread**2 / float(np.square(variances).sum()),
            spread * (_TOLERANCE + 1 / rarest),
            len(patients) / count,
            sizes.tolist(),
        )
        directions = directions / scale[:, None] @ torch.from_numpy(whitening).float()
        return cls(centre, F.pad(directions, padding), asdict(sites))

    def coordinates(self, features: Tensor) -> Tensor:
        """Project features `[B, D]` to `[B, COORDINATES]`."""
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


def _clusters(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Cluster the patients. Gives whitened centres, cluster sizes, the whitening, and the variances after it.

    There are more clusters than sites, so their number need not be right. Whitening within the first clusters sets a
    small site further apart, and so the second ones hold it more purely.
    """
    whitening, small_sites = np.eye(points.shape[1]), _outlying_groups(points)
    for _ in range(2):
        members = _k_means(points @ whitening, small_sites)
        centres = patient_means(points, members)
        whitening, variances = _whitening(points - centres[members], len(centres))
    return centres @ whitening, np.bincount(members), whitening, variances


def _whitening(residuals: np.ndarray, centres: int) -> tuple[np.ndarray, np.ndarray]:
    """The whitening matrix of a covariance that is shrunk towards a sphere, and the variances after it."""
    variances, axes = np.linalg.eigh(residuals.T @ residuals / (len(residuals) - centres))
    variances = variances.clip(min=0) + 1e-9
    shrinkage = np.clip(len(variances) / len(residuals), 0.1, 1)
    shrunk = (1 - shrinkage) * variances + shrinkage * variances.mean()
    return axes / np.sqrt(shrunk), variances / shrunk


def _outlying_groups(points: np.ndarray) -> list[np.ndarray]:
    """The positions of groups of the smallest size whose means lie farthest out, with no patient in two of them.

    Random starts of k-means seldom find a small site. Here each of the farthest patients starts a search, which takes
    those who lie farthest in its direction and turns to their mean (Yuan and Zhang's truncated power method, 2013).
    """
    centred = points - points.mean(0)
    whitened, groups = centred @ _whitening(centred, 1)[0], []
    free = np.argsort(-np.square(whitened).sum(1), kind="stable")
    for _ in range(min(_cluster_count(points) // 2, _MOST_SMALL_SITES)):
        means = whitened[free[:_SEARCHES]]
        for _ in range(4):
            found = free[np.argpartition(-means @ whitened[free].T, _SMALLEST_CLUSTER)[:, :_SMALLEST_CLUSTER]]
            means = whitened[found].mean(1)
        groups.append(found[np.square(means).sum(1).argmax()])
        free = free[~np.isin(free, groups[-1])]
    return groups


def _cluster_count(points: np.ndarray) -> int:
    return int(np.clip(len(points) // _PATIENTS_FOR_EACH, 2, _MOST_CLUSTERS))


def _k_means(points: np.ndarray, seeds: list[np.ndarray]) -> np.ndarray:
    """Each point's cluster, numbered from 0. Some start from the means of the `seeds`.

    A tiny cluster gives its points to the others, and one that is nearly large enough takes the nearest that it lacks.
    """
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans

    count = _cluster_count(points)
    with warnings.catch_warnings(action="ignore"):  # of identical points
        large = KMeans(count - len(seeds), n_init=4, random_state=0).fit(points).cluster_centers_
        start = np.vstack([large, *(points[each].mean(0) for each in seeds)])
        costs = KMeans(count, init=start, n_init=1).fit_transform(points) ** 2
    while (sizes := np.bincount(members := costs.argmin(1), minlength=costs.shape[1])).min() < _WORTH_FILLING:
        costs = np.delete(costs, sizes.argmin(), 1)
    chosen, places = linear_sum_assignment((costs - costs.min(1, keepdims=True)).repeat(_SMALLEST_CLUSTER, 1))
    members[chosen] = places // _SMALLEST_CLUSTER
    return members
