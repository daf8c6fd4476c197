"""How images are divided among patients. `groups` `[N]` has equal values for the images of one patient."""

import numpy as np


def patient_codes(groups: np.ndarray) -> np.ndarray:
    """Number the patients from 0 without gaps, and give each image's number."""
    return np.unique(groups, return_inverse=True)[1]


def patient_weights(groups: np.ndarray) -> np.ndarray:
    """Weights under which a mean over images is the expectation for one random image of a random patient."""
    members = patient_codes(groups)
    return 1 / np.bincount(members)[members]


def counts_differ(groups: np.ndarray) -> bool:
    """Whether some patients have more images than others, so that a metric by patient is not that by image."""
    return len(np.unique(np.bincount(patient_codes(groups)))) > 1


def effective_patients(groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The effective sample size (Σ nᵢ)² / Σ nᵢ², in patients with equal numbers of images (Kish 1965)."""
    sizes = np.bincount(patient_codes(groups), weights)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())
