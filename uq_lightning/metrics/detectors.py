"""The usual out-of-distribution scores, from one pass's logits and features. Each is higher for a stranger image."""

import torch
from torch import Tensor
from torch.nn import functional as F

BASELINES = {
    "msp": "maximum softmax",
    "max_logit": "maximum logit",
    "energy": "energy",
    "mahalanobis": "Mahalanobis",
    "knn": "nearest neighbours",
}


def logit_scores(logits: Tensor) -> dict[str, Tensor]:
    """Maximum softmax (Hendrycks and Gimpel 2017), maximum logit and energy (Liu et al. 2020) of `[B, C]`.

    The first is given as log-odds, since a sure image's probability rounds to 1.
    """
    ordered = logits.cpu().double().sort(1, descending=True).values
    return {
        "msp": ordered[:, 1:].logsumexp(1) - ordered[:, 0],
        "max_logit": -ordered[:, 0],
        "energy": -ordered.logsumexp(1),
    }


class FeatureScores:
    """Out-of-distribution scores by distance from the training `features` `[N, D]`, with `classes` `[N]`.

    `mahalanobis` is from the nearest class's mean, under one covariance for all (Lee et al. 2018). With fewer than four
    images for each feature, that is shrunk as by Ledoit and Wolf (2004). `knn` is from the kth nearest image, among
    features of length 1 (Sun et al. 2022). By default k is a thousandth of the images, as theirs is.
    """

    def __init__(self, features: Tensor, classes: Tensor, neighbours: int | None = None) -> None:
        features, members = features.cpu().double(), classes.cpu().unique(return_inverse=True)[1]
        sums = features.new_zeros(int(members.max()) + 1, features.shape[1]).index_add_(0, members, features)
        means = sums / members.bincount()[:, None]
        variances, directions = torch.linalg.eigh(_covariance(features - means[members]))
        self.whitening = directions / (variances.clamp(min=0) + 1e-9 * variances.mean() + 1e-30).sqrt()
        self.centres, self.known = means @ self.whitening, F.normalize(features.float())
        self.neighbours = min(neighbours or max(1, round(len(features) / 1000)), len(features))

    def __call__(self, features: Tensor) -> dict[str, Tensor]:
        features = features.cpu().double()
        gaps = torch.cdist(F.normalize(features.float()), self.known)
        return {
            "mahalanobis": torch.cdist(features @ self.whitening, self.centres).amin(1).square(),
            "knn": gaps.topk(self.neighbours, largest=False).values[:, -1],
        }


def _covariance(residuals: Tensor) -> Tensor:
    if len(residuals) >= 4 * residuals.shape[1] or len(residuals) < 2:
        return residuals.T @ residuals / len(residuals)
    from sklearn.covariance import ledoit_wolf

    return torch.from_numpy(ledoit_wolf(residuals.numpy(), assume_centered=True)[0])
