"""Detecting site shift: whether a set of unlabelled images comes from a camera or site that the model knows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_SURPRISE = 0.001  # how seldom familiar patients would be flagged so often, before an input is called another site's
_EXPONENT = 4  # the bound on false alarms is e⁻⁴, which is ten times their rate even without the tolerance
_ADVICE = (
    "The model's figures and thresholds do not hold there, and a screening rule calls no one negative. Grade 80 "
    "consecutive local patients, or better 150. Then `uq-eval checkpoint=RUN data=table data.images=FOLDER "
    "data.labels=FILE` validates the model on them, and `uq-adapt` with the same settings makes one for this "
    "site."
)


class SiteTest(NamedTuple):
    """An input's squared `distance` from the known sites, and the `limit` past which it is another site's."""

    distance: float
    limit: float


@dataclass(frozen=True)
class KnownSites:
    """The training patients, in coordinates where disease moves no one and a patient of one site varies by about 1.

    Attributes:
        centres: The means of their clusters. Each camera has one or several, and any mixture of them is known.
        spread: The variance of a patient about their centre, summed over the coordinates.
        freedom: The effective degrees of freedom of that variance.
        tolerance: The squared distance that is too small to matter, however many patients show it.
        views: The mean number of a training patient's images.
        sizes: The patients behind each centre. Without them, as in earlier models, the centres count as exact.
    """

    centres: Sequence[Sequence[float]]
    spread: float
    freedom: float
    tolerance: float
    views: float
    sizes: Sequence[int] = ()

    def test(self, coordinates: np.ndarray, patients: np.ndarray, *, are_named: bool) -> SiteTest | None:
        """The squared distance of the patients' mean from the nearest mixture, less what their scatter gives by chance.

        The limit is the tolerance, and Laurent and Massart's (2000) bound on a chi-squared variable. Both means vary
        by chance: the input's, and the mixture's, which for a small site rests on few patients. Images whose patients
        are not named are taken to be as many of each as in training. Fewer than two patients cannot tell.
        """
        if not len(patients):
            return None
        means = patient_means(coordinates, patients)
        count = len(means) if are_named else len(means) / self.views
        if count < 2:
            return None
        mean, scatter = means.mean(0), float(means.var(0).sum())
        expected = scatter / (count - 1)
        weights = nearest_mixture(centres := np.array(self.centres), mean, expected)
        distance = np.square(mean - weights @ centres).sum() - expected
        share, spread = _EXPONENT / self.freedom, max(scatter * count / (count - 1), self.spread)
        misplaced = spread * float(np.sum(weights**2 / self.sizes)) if self.sizes else 0.0
        chance = misplaced + (misplaced + spread / (count - 1)) * 2 * (math.sqrt(share) + share)
        return SiteTest(max(float(distance), 0.0), self.tolerance + chance)

    def offsets(self, coordinates: np.ndarray, patients: np.ndarray) -> np.ndarray:
        """Each patient's mean features less the nearest centre, in order of patient number, for `uq-monitor`."""
        means, centres = patient_means(coordinates, patients), np.array(self.centres)
        return means - centres[(np.square(centres).sum(1) - 2 * means @ centres.T).argmin(1)]


def patient_means(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Average `[images, K]` within each patient, to `[patients, K]`."""
    _, numbers, counts = np.unique(patients, return_inverse=True, return_counts=True)
    return np.add.reduceat(values[np.argsort(numbers, kind="stable")], counts.cumsum() - counts) / counts[:, None]


def nearest_mixture(centres: np.ndarray, point: np.ndarray, near_enough: float = 0.0) -> np.ndarray:
    """The centres' weights in the nearest point of their convex hull, or any within `near_enough`, squared.

    By pairwise Frank-Wolfe, since an export may lack SciPy.
    """
    weights = np.full(len(centres), 1 / len(centres))
    for _ in range(10_000):
        offset = weights @ centres - point
        slopes = centres @ offset
        best, worst = slopes.argmin(), np.where(weights > 0, slopes, -np.inf).argmax()
        if (gain := slopes[worst] - slopes[best]) < 1e-6 or offset @ offset < near_enough:
            break
        moved = min(gain / np.square(centres[best] - centres[worst]).sum(), weights[worst])
        weights[[best, worst]] += moved, -moved
    return weights


def check_site(
    check: Mapping[str, Any], unfamiliar: np.ndarray, coordinates: np.ndarray | None, patients: np.ndarray, named: bool
) -> tuple[SiteTest | None, str | None]:
    """Test a set of readable images for site shift. Gives the test, and a warning if they are another site's.

    Features overlook much of light and colour, which the check of each image does not. So an input is also another
    site's if far too many of its patients have an unfamiliar image.

    Args:
        check: The familiarity check's `rate`, its calibration `patients`, and any `sites`: the fields of `KnownSites`.
    """
    test = None
    if coordinates is not None:
        test = KnownSites(**check["sites"]).test(coordinates, patients, are_named=named)
    if test and test.distance > test.limit:
        return test, (
            f"These images come from another camera or site than any that the model knows: their distance is "
            f"{test.distance:.3g}, where a known site's stays under {test.limit:.3g}. {_ADVICE}"
        )
    return test, _too_many_flagged(unfamiliar, patients, check["rate"], check["patients"])


def _too_many_flagged(unfamiliar: np.ndarray, patients: np.ndarray, rate: float, fitted_on: int) -> str | None:
    """Warn of too many unfamiliar patients. False alarms are beta-binomial, as the threshold was itself sampled."""
    count, flagged = len(np.unique(patients)), len(np.unique(patients[unfamiliar]))
    expected, beyond = max(rate, 1 / (fitted_on + 1)), max(1, math.floor((fitted_on + 1) * rate + 1e-9))
    if (
        flagged <= 2 * expected * count
        or beta_binomial_tail(flagged, count, beyond, fitted_on + 1 - beyond) >= _SURPRISE
    ):
        return None
    unit = "patients have an image that is" if count < len(patients) else "images are"
    return (
        f"{flagged:,} of {count:,} {unit} unfamiliar, where about {expected:.0%} would be by chance. That points to "
        f"another camera or site. {_ADVICE}"
    )


def beta_binomial_tail(least: int, count: int, a: float, b: float) -> float:
    """P(X ≥ least) for X ~ BetaBinomial(count, a, b). An export may lack SciPy."""

    def log_beta(first: float, second: float) -> float:
        return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)

    logs = (log_beta(k + a, count - k + b) - log_beta(k + 1, count - k + 1) for k in range(least, count + 1))
    return sum(math.exp(each - log_beta(a, b)) for each in logs) / (count + 1)


def site_feature_columns(
    sites: Mapping[str, Any], coordinates: np.ndarray, patients: np.ndarray, names: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns of `site_features.csv`, from the readable images. `names` has each image's patient."""
    offsets = KnownSites(**sites).offsets(coordinates, patients).astype(float).round(2) if len(names) else coordinates
    columns = {f"offset_{number}": each for number, each in enumerate(offsets.T, 1)}
    return {"patient": names[np.unique(patients, return_index=True)[1]]} | columns
